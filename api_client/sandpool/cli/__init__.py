"""The `sandpool` command. Commands only translate between the terminal and the library.

Heavy imports belong inside the commands. This file imports nothing slow, since it runs before
Ctrl-C is handled.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import typer


def main() -> None:
    try:
        from sandpool.cli import signals

        signals.install()
        try:
            from sandpool.cli.app import run_command

            code = run_command(sys.argv[1:] or ["--help"])
            signals.finish()
        except BaseException:  # Not `finally`: a signal can come just as the call above begins.
            signals.finish()
            raise
    except KeyboardInterrupt:
        code = 130
    sys.exit(code)


def make_app() -> "typer.Typer":
    from sandpool.cli import app

    return app.make_app()
