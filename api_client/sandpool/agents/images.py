"""Turns files into the few, small images that a model can be shown."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress

from sandpool import AsyncClient, Client, File, Job, Limits, Result, SandpoolError
from sandpool.agents.bridge import invoke
from sandpool.agents.image_headers import measure
from sandpool.agents.prompts import listed
from sandpool.agents.replies import ToolImage
from sandpool.formatting import MIB

MAX_IMAGES = 4
MAX_SIDE_PX = 2000
MAX_IMAGE_BYTES = 700_000
"""Under a megabyte in base64."""

_SHRINKS_UP_TO_BYTES = 32 * MIB
_SHRINKS_WITHIN_S = 15
_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp")
# Runs as a job, so that this host decodes no untrusted image and the session is not touched.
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


def is_image(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def cannot_show(paths: list[str]) -> str:
    return (
        f"Could not be shown: {listed(paths)}. Save a valid PNG or JPEG of at most {MAX_SIDE_PX} "
        f"pixels a side and {MAX_IMAGE_BYTES // 1000} kB."
    )


class ImageAttachments:
    """Picks the images for a reply, and shrinks those that are too large."""

    def __init__(self, client: Client | AsyncClient, runtime: str) -> None:
        self._client = client
        self._runtime = runtime

    async def select(self, files: Mapping[str, File]) -> tuple[list[ToolImage], list[str]]:
        """The images to attach, and notes that tell the model which were left out."""
        paths = sorted(filter(is_image, files), key=_by_number)
        images, failed = [], []
        for path in paths[:MAX_IMAGES]:
            image = None
            if files[path].size_bytes <= _SHRINKS_UP_TO_BYTES:
                with suppress(SandpoolError):  # The code has run, and its output must get through.
                    image = await self.fitted(path, await self._read(files[path]))
            if image:
                images.append(image)
            else:
                failed.append(path)
        notes = [f"Images, in order: {listed([each.path for each in images])}."] if images else []
        notes += [cannot_show(failed)] if failed else []
        if others := paths[MAX_IMAGES:]:
            notes.append(f"Not shown, since a call shows {MAX_IMAGES} images: {listed(others)}.")
        return images, notes

    async def fitted(self, path: str, data: bytes) -> ToolImage | None:
        """The image, shrunk if need be, or None if it cannot be shown."""
        if (image := _if_showable(path, data)) or len(data) > _SHRINKS_UP_TO_BYTES:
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
            result: Result = await invoke(self._client.run, job, timeout=_SHRINKS_WITHIN_S)
            if result.ok and "small" in result.files:
                return _if_showable(path, await self._read(result.files["small"]))
        return None

    async def _read(self, file: File) -> bytes:
        if isinstance(self._client, AsyncClient):
            return await asyncio.to_thread(file.read)
        return file.read()


def _if_showable(path: str, data: bytes) -> ToolImage | None:
    header = measure(data) if len(data) <= MAX_IMAGE_BYTES else None
    if header and 0 < header.width <= MAX_SIDE_PX and 0 < header.height <= MAX_SIDE_PX:
        return ToolImage(path, header.media_type, data)
    return None


def _by_number(path: str) -> str:
    """Puts figure-9 before figure-10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), path)
