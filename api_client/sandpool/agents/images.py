"""Turns files into the few, small images that a model can be shown."""

import asyncio
import re
import struct
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from sandpool import AsyncClient, Client, File, Job, Limits, QuotaExceeded, Result, SandpoolError
from sandpool.agents.bridge import invoke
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
_PNG = b"\x89PNG\r\n\x1a\n"
_JPEG_FRAMES = (0xC0, 0xC1, 0xC2)


def is_image(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def cannot_show(paths: list[str]) -> str:
    return (
        f"Could not be shown: {listed(paths)}. Save a valid PNG or JPEG of at most {MAX_SIDE_PX} "
        f"pixels a side and {MAX_IMAGE_BYTES // 1000} kB."
    )


@dataclass
class ImageAttachments:
    """Picks the images for a reply, and shrinks those that are too large."""

    client: Client | AsyncClient
    runtime: str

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
            runtime=self.runtime,
            files={"large": data},
            start_within_s=_SHRINKS_WITHIN_S,
        )
        run = partial(invoke, self.client.run, job, timeout=_SHRINKS_WITHIN_S)
        with suppress(SandpoolError):
            try:
                result: Result = await run(
                    priority="high", limits=Limits(timeout_s=_SHRINKS_WITHIN_S)
                )
            except QuotaExceeded:  # The owner's ceilings may forbid either.
                result = await run()
            if result.ok and "small" in result.files:
                return _if_showable(path, await self._read(result.files["small"]))
        return None

    async def _read(self, file: File) -> bytes:
        if isinstance(self.client, AsyncClient):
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


class Header(NamedTuple):
    media_type: Literal["image/png", "image/jpeg"]
    width: int
    height: int


def measure(data: bytes) -> Header | None:
    """The type and size of a whole PNG or JPEG, found without decoding its untrusted bytes.

    A provider refuses a whole conversation over one damaged image, so the framing is checked too.
    """
    with suppress(struct.error):
        if data.startswith(_PNG):
            return _png(data)
        if data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9"):
            return _jpeg(data)
    return None


def _png(data: bytes) -> Header | None:
    at, kinds = len(_PNG), []
    while at < len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        end = at + 8 + size
        if struct.unpack_from(">I", data, end)[0] != zlib.crc32(data[at + 4 : end]):
            return None
        kinds.append(kind)
        at = end + 4
    if kinds[:1] != [b"IHDR"] or b"IDAT" not in kinds or kinds[-1] != b"IEND":
        return None
    return Header("image/png", *struct.unpack_from(">II", data, len(_PNG) + 8))


def _jpeg(data: bytes) -> Header | None:
    at = 2
    while True:
        mark, kind, size = struct.unpack_from(">BBH", data, at)
        if mark != 0xFF:
            return None
        if kind in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, at + 5)
            return Header("image/jpeg", width, height)
        at += 2 + size
