"""The commands that need Docker. Each imports what it needs only when it runs."""

import typer

from sandpool.settings import load_settings


def register(app: typer.Typer) -> None:
    app.command()(worker)


def worker() -> None:
    """Run jobs from the queue until stopped."""
    from sandpool_worker.service import run_worker

    run_worker(load_settings())
