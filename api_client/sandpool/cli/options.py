"""Flags that several commands have."""

from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from sandpool.settings import EngineName


def port_option(name: str, help: str) -> Any:
    return typer.Option(name, min=0, max=65535, metavar="PORT", help=help)


AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
OwnerFilter = Annotated[
    str | None, typer.Option("--owner", metavar="NAME", help="Only this owner's.")
]
OutFolder = Annotated[
    Path | None,
    typer.Option("--out", "-o", metavar="DIR", help="Save the files that the program produced."),
]
Slots = Annotated[
    int | None,
    typer.Option(
        "--slots",
        min=1,
        max=1024,
        metavar="N",
        help="Jobs at one time. The default follows from the host's cores and memory.",
    ),
]
EngineChoice = Annotated[
    str | None,
    typer.Option(
        "--engine",
        metavar="|".join(get_args(EngineName)),
        help="What runs the sandboxes. docker by default.",
    ),
]
