"""Turns files into the few, small images that a model can be shown."""

import re
from collections.abc import Mapping
from contextlib import suppress

from sandpool import AsyncClient, Client, File, Job, Limits, Result, SandpoolError
from sandpool.agents.image_headers import measure
from sandpool.agents.prompts import listed
from sandpool.agents.replies import ToolImage
from sandpool.agents.steps import Steps, ask, blocking
from sandpool.formatting import MIB

MAX_IMAGES = 4
MAX_SIDE_PX = 2000
MAX_IMAGE_BYTES = 700_000
"""Under a megabyte in base64."""

_SHRINKS_UP_TO_BYTES = 32 * MIB
_SHRINKS_WITHIN_S = 15
_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp")
# A job, so that nothing is decoded on this host and the session's state is not touched.
_SHRINK = f"""
import os
from PIL import Image, ImageOps

picture = ImageOps.exif_transpose(Image.open("large")).convert("RGBA")
for side in (1568, 1100, 700):
    picture.thumbnail((side, side))
    flat = Image.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture)
    for kind in ("PNG", "JPEG"):
        flat.save("small", kind)
        if os.path.getsize("small") <= {MAX_IMAGE_BYTES}:
            raise SystemExit
"""


def is_picture(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def unfit(paths: list[str]) -> str:
    return (
        f"Could not be shown: {listed(paths)}. Save a valid PNG or JPEG of at most {MAX_SIDE_PX} "
        f"pixels a side and {MAX_IMAGE_BYTES // 1000} kB."
    )


class Pictures:
    def __init__(self, client: Client | AsyncClient, runtime: str) -> None:
        self._client = client
        self._runtime = runtime

    def among(self, files: Mapping[str, File]) -> Steps[tuple[list[ToolImage], list[str]]]:
        """The images to attach, and what to say of them and of the rest."""
        paths = sorted(filter(is_picture, files), key=_by_number)
        images, failed = [], []
        for path in paths[:MAX_IMAGES]:
            image = None
            if files[path].size_bytes <= _SHRINKS_UP_TO_BYTES:
                with suppress(SandpoolError):  # The code has run, and its output must get through.
                    image = yield from self.fitted(path, (yield from blocking(files[path].read)))
            if image:
                images.append(image)
            else:
                failed.append(path)
        notes = [f"Images, in order: {listed([each.path for each in images])}."] if images else []
        notes += [unfit(failed)] if failed else []
        if others := paths[MAX_IMAGES:]:
            notes.append(f"Not shown, since a call shows {MAX_IMAGES} images: {listed(others)}.")
        return images, notes

    def fitted(self, path: str, data: bytes) -> Steps[ToolImage | None]:
        """The picture as it is, or a smaller copy, or None."""
        if (image := _as_it_is(path, data)) or len(data) > _SHRINKS_UP_TO_BYTES:
            return image
        job = Job(
            code=_SHRINK,
            runtime=self._runtime,
            files={"large": data},
            limits=Limits(timeout_s=_SHRINKS_WITHIN_S),
            priority="high",
            start_within_s=_SHRINKS_WITHIN_S,
        )
        with suppress(SandpoolError):
            result: Result = yield from ask(self._client.run, job, timeout=_SHRINKS_WITHIN_S)
            if result.ok and "small" in result.files:
                return _as_it_is(path, (yield from blocking(result.files["small"].read)))
        return None


def _as_it_is(path: str, data: bytes) -> ToolImage | None:
    header = measure(data) if len(data) <= MAX_IMAGE_BYTES else None
    if header and 0 < header.width <= MAX_SIDE_PX and 0 < header.height <= MAX_SIDE_PX:
        return ToolImage(path, header.media_type, data)
    return None


def _by_number(path: str) -> str:
    """Puts figure-9 before figure-10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), path)
