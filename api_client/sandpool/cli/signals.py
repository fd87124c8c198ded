"""Lets a command clean up after `kill` or a closed terminal, as it does after Ctrl-C."""

import signal


class Terminated(SystemExit):
    """Unless caught, it ends the command with the code that a shell would report."""


def raise_on_termination() -> None:
    signal.signal(signal.SIGTERM, _raise)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, _raise)


def ignore_interruptions() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)


def _raise(number: int, _frame: object) -> None:
    raise Terminated(128 + number)
