"""`sandpool doctor`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from sandpool.settings import load_settings
from sandpool_worker.doctor.finding import Finding

_STYLES = {"ok": "green", "note": "dim", "warn": "yellow", "fail": "bold red"}


def doctor(
    runtime: Annotated[str, typer.Option(help="The Python runtime to run the jobs in.")] = "python",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Check this host, and prove with real jobs that each limit and guard takes effect."""
    from rich.console import Console

    from sandpool_worker.doctor.checks import examine

    with Console(stderr=True).status("Checking this host"):
        findings = list(examine(load_settings(), runtime))
    if as_json:
        print(json.dumps([asdict(finding) for finding in findings]))
    else:
        _print_table(findings)
    raise typer.Exit(int(any(finding.verdict == "fail" for finding in findings)))


def _print_table(findings: list[Finding]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table("CHECK", "RESULT", Column("DETAIL", overflow="fold"), box=None, pad_edge=False)
    for finding in findings:
        detail = Text(finding.detail)
        if finding.fix:
            detail.append(f"\nFix: {finding.fix}", style="bold")
        table.add_row(Text(finding.check), Text(finding.verdict, _STYLES[finding.verdict]), detail)
    Console().print(table)
