"""Gives matplotlib its font list without a scan, and glyphs for Chinese, Japanese and Korean."""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
from pathlib import Path
from types import ModuleType
from typing import Any

import matplotlib

_BUILT_CACHE = Path("/opt/sandpool/matplotlib")
_CJK_FAMILY = "WenQuanYi Micro Hei"
# Tutorials, and so language models, ask for these by name. Each miss would log a warning per label.
_CJK_ALIASES = (
    "SimHei", "SimSun", "Microsoft YaHei", "Microsoft JhengHei", "PingFang SC", "Arial Unicode MS",
    "MS Gothic", "Malgun Gothic", "Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei",
)  # fmt: skip


def seed_cache() -> None:
    """Copy the list made at build time, since matplotlib rejects a read-only cache folder."""
    for built in _BUILT_CACHE.glob("fontlist-*.json"):
        target = Path(matplotlib.get_cachedir(), built.name)
        if not target.exists():
            with contextlib.suppress(OSError):  # On a full disk, matplotlib scans instead.
                shutil.copyfile(built, target)


def add_cjk(font_manager: ModuleType) -> None:
    """Make the CJK font the last resort of all text.

    Listing it in rcParams would not last: seaborn's themes and matplotlib's styles replace those.
    """
    manager = font_manager.fontManager
    entry = next((font for font in manager.ttflist if font.name == _CJK_FAMILY), None)
    # The method is private. If a release drops it, plots lose these glyphs and nothing else.
    find_fonts = getattr(manager, "_find_fonts_by_props", None)
    if entry is None or find_fonts is None:
        return
    installed = {font.name for font in manager.ttflist}
    manager.ttflist += [
        dataclasses.replace(entry, name=alias) for alias in _CJK_ALIASES if alias not in installed
    ]
    fallback = manager.findfont(font_manager.FontProperties(family=[_CJK_FAMILY]))

    def with_fallback(self: object, *args: Any, **kwargs: Any) -> list[Any]:
        found = list(find_fonts.__func__(self, *args, **kwargs))
        wants_afm = "afm" in (*args[1:2], kwargs.get("fontext"))
        return found if wants_afm or fallback in found else [*found, fallback]

    # On the class, because the instance's attributes are what matplotlib writes to its cache.
    type(manager)._find_fonts_by_props = with_fallback
