"""Turns the log of a failed step into its cause and a remedy, and saves that log."""

import re
import tempfile
from collections.abc import Sequence

KEPT_LINES = 20_000
"""The most of a step's output that is kept, from its end."""

# An error further up is one that the step got over, such as a download that it tried again.
_JUDGED_LINES = 200
_SHOWN_LINES = 5
_DECISIVE = re.compile(r"^\s*(E: |ERROR|error: |Err:|fatal|\w+Error\b)")
_OWN_COMMAND = "A build command ended"
"""How run_command.sh starts its last line."""

# The first match wins. An unreachable index also reports missing packages, so it comes earlier.
_REMEDIES = {
    r"[Nn]o space left|enough free space": "Free some disk space (see `docker system df`).",
    r"CERTIFICATE_VERIFY_FAILED|Certificate verification failed": (
        "If a proxy inspects TLS here, point SSL_CERT_FILE at a bundle that holds its certificate."
    ),
    r"check_hostname requires server_hostname": (
        "The image's pip cannot check the certificate of an IP address; give the index a host name."
    ),
    r"Temporary failure|Could not (resolve|connect)|Failed to fetch|ProxyError|NewConnectionError"
    r"|ConnectTimeoutError": (
        "Check the network, the proxy variables (HTTPS_PROXY) and the package index's address."
    ),
    r"Unable to locate package|has no installation candidate|Version '.*' for '.*' was not found": (
        "Check the names in the runtime's `apt` list."
    ),
    r"No matching distribution|Invalid requirement|ResolutionImpossible": (
        "Check the names and versions in the runtime's `pip` list."
    ),
    r"No module named pip": 'Add `apt = ["python3-pip"]` to the runtime, or use an image with pip.',
    r'"python3": executable file not found|python3: not found': (
        'Every image needs python3 3.9 or later on its PATH; add `apt = ["python3"]` to the '
        "runtime, or use an image that has it."
    ),
    r"python3 is too old": "Use an image with python3 3.9 or later.",
    r'apt-get: not found|"sh": executable file not found': (
        "Use an image based on Debian or Ubuntu, or install the packages in your own image."
    ),
    r"NO_PUBKEY|is not signed": "Run `sudo apt-get install debian-archive-keyring`.",
    r"Failed building wheel|Failed to build": (
        'The package has to be compiled; add `apt = ["build-essential", "python3-dev"]` and the '
        "libraries that it needs."
    ),
    _OWN_COMMAND: "Correct that command in the runtime's `build` list.",
}


class StepFailed(Exception):
    """A command of the build failed. `log` is its output, up to `KEPT_LINES`."""

    def __init__(self, log: Sequence[str]) -> None:
        super().__init__(log)
        self.log = log


def explain_failure(log: Sequence[str]) -> str:
    """The few lines that name the cause, indented, and then what to do."""
    log = log[-_JUDGED_LINES:]
    decisive = [line for line in log if _DECISIVE.match(line)] or [*log]
    decisive += [line for line in log[-1:] if _OWN_COMMAND in line and line not in decisive]
    shown = [f"  {shorten(line, 240)}" for line in decisive[-_SHOWN_LINES:]]
    text = "\n".join(log)
    remedies = (remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, text))
    return "\n".join([*shown, next(remedies, "Put that right and build again.")])


def save_log(log: Sequence[str]) -> str:
    """Write a step's output to a file that only this user can read, and say where that is."""
    try:
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", prefix="sandpool-build-", suffix=".log", delete=False
        ) as file:
            file.writelines(f"{_printable(line)}\n" for line in log)
    except OSError as error:  # A full disk may be why the step failed.
        return f"The step's output could not be saved: {error.strerror}."
    return f"The step's output is in {file.name}"


def shorten(line: str, width: int) -> str:
    """A line that is fit to show, and at most `width` long."""
    line = _printable(line).strip()
    return line if len(line) <= width else f"{line[: width - 3]}..."


def _printable(line: str) -> str:
    """The line without passwords in addresses, and without control characters but tabs."""
    line = re.sub(r"(?<=://)[^/\s]+@", "***@", line)
    return re.sub(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0a-\x1f\x7f]", "", line)
