"""Units of size, and numbers and untrusted text as messages show them."""

KIB = 1024
MIB = 1024 * KIB


def size_text(size_bytes: int) -> str:
    """A size as people write it."""
    for unit, name in ((1024 * MIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size_bytes >= unit:
            return f"{size_bytes / unit:.1f}".removesuffix(".0") + f" {name}"
    return counted(size_bytes, "byte")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def escape_unprintable(text: str) -> str:
    """Untrusted text made safe for a message: control characters become Python escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
