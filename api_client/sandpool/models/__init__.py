"""The types that users hand to sandpool and get back. Nothing here does I/O."""
