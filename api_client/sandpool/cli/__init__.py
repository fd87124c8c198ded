"""The `sandpool` command. Commands only translate between the terminal and the library."""

import sys
from importlib.metadata import entry_points

import typer

from sandpool.errors import SandpoolError


def make_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, add_completion=False)

    @app.callback()
    def sandpool() -> None:
        """Run untrusted code as a durable job queue."""

    for entry in entry_points(group="sandpool.commands"):
        entry.load()(app)
    return app


def main() -> None:
    try:
        make_app()(prog_name="sandpool")
    except SandpoolError as error:
        print(f"sandpool: {error}", file=sys.stderr)
        sys.exit(1)
