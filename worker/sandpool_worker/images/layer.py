"""A complete description of an image layer, whose hash is its tag.

The hash covers the instructions' `repr`, so renaming a class or field here rebuilds every image.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

Progress = Callable[[str], None]
"""Receives short lines for a spinner or a log."""

LAYER_LABEL = "sandpool.image.layer"
INSTALLED_LABEL = "sandpool.image.installed-at"
LOCALHOST_LABEL = "sandpool.image.resolves-localhost"

_FORMAT = 1
"""Raise this when the same steps would now give a different image."""


@dataclass(frozen=True)
class Copy:
    """Write files, each given as its absolute path and its content."""

    files: tuple[tuple[str, bytes], ...]


@dataclass(frozen=True)
class Run:
    """Run a command as root. The build fails if it does."""

    argv: tuple[str, ...]


@dataclass(frozen=True)
class Env:
    """Set a variable, for later steps and in the image."""

    name: str
    value: str


@dataclass(frozen=True)
class Probe:
    """Run a command, and label the image "true" or "false" by its success."""

    label: str
    argv: tuple[str, ...]


Instruction = Copy | Run | Env | Probe


@dataclass(frozen=True)
class Origin:
    """The third-party image at the bottom of a chain of layers."""

    name: str
    replaceable: bool = False
    """Whether a bootstrapped Debian can stand in for it."""


@dataclass(frozen=True)
class Layer:
    """Steps that run in one container and are committed together."""

    name: str
    parent: "Layer | Origin" = field(repr=False)
    steps: tuple[Instruction, ...] = field(repr=False)
    installs: bool
    """Whether it gets a shell and the host's network. Otherwise it needs only python3."""

    @cached_property
    def tag(self) -> str:
        """A hash of everything that goes into this layer and those below it."""
        below = self.parent.tag if isinstance(self.parent, Layer) else self.parent
        inputs = ascii((_FORMAT, below, self.steps, self.installs))
        return f"sandpool/{self.name}:{hashlib.sha256(inputs.encode()).hexdigest()[:16]}"
