"""Follows Docker's images with unpacked roots, and goes on with those while Docker is down."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from sandpool.errors import BuildError, DockerUnavailable
from sandpool.models.runtime import Runtime
from sandpool_worker.engines.oci.roots import Root, Roots
from sandpool_worker.images.recipe import top_layer
from sandpool_worker.images.source import ImageSource
from sandpool_worker.sandbox.engine import Image
from sandpool_worker.sandbox.interface import EngineError

logger = logging.getLogger(__name__)

_TIDY_EVERY_S = 60


class UnpackedImages:
    """The root of each runtime's image.

    An image is unpacked when its first sandbox starts. With `prefetch` that happens at once, in
    the background, and after a refresh the old root serves until the new one is complete.
    """

    def __init__(self, roots: Roots, *, prefetch: bool) -> None:
        self._roots = roots
        self._prefetch = prefetch
        self._source = ImageSource()
        self._held: dict[str, Root] = {}
        """By the image's id."""
        self._docker_is_down = False
        self._background: threading.Thread | None = None
        self._last_work: object = None
        self._tidy_at = 0.0

    def find(self, runtimes: Mapping[str, Runtime]) -> dict[str, Image]:
        """Raises `EngineError` if Docker is down and no image is unpacked."""
        tags = {name: top_layer(runtime).tag for name, runtime in runtimes.items()}
        wanted = list(dict.fromkeys(tags.values()))
        try:
            in_docker = self._source.find(wanted)
        except DockerUnavailable as error:
            by_tag = self._without_docker(wanted, error)
        else:
            self._docker_is_down = False
            by_tag = {tag: self._usable(image) for tag, image in in_docker.items()}
            ids = {image.id for image in by_tag.values()}
            self._held = {id: root for id, root in self._held.copy().items() if id in ids}
            self._work_in_background([each for each in in_docker.values() if not self._root(each)])
        for root in self._held.copy().values():
            root.mark_used()
        return {name: by_tag[tag] for name, tag in tags.items() if tag in by_tag}

    def root(self, image: Image) -> Root:
        """Unpacks it if need be. Raises `EngineError`."""
        if root := self._root(image):
            return root
        logger.info("Unpacking %s.", image.tag)
        try:
            root = self._roots.unpack(image, lambda: self._source.export(image))
        except DockerUnavailable as error:
            raise EngineError(f"{image.tag} is not unpacked yet. {error}") from error
        self._held[image.id] = root
        return root

    def build(self, runtime: Runtime, progress: Callable[[str], None]) -> None:
        image = self._source.build(runtime, progress)
        if not self._root(image):
            progress("Unpacking the image")
            try:
                self.root(image)
            except EngineError as error:
                raise BuildError(str(error)) from error

    def _root(self, image: Image) -> Root | None:
        if root := self._held.get(image.id) or self._roots.find(image):
            self._held[image.id] = root
        return root

    def _usable(self, image: Image) -> Image:
        if self._prefetch and not self._root(image) and (older := self._roots.newest(image.tag)):
            self._held.setdefault(older.image.id, older)
            return older.image
        return image

    def _without_docker(self, tags: Collection[str], error: Exception) -> dict[str, Image]:
        roots = {tag: root for tag in tags if (root := self._roots.newest(tag))}
        if tags and not roots:
            raise EngineError(f"No image is unpacked yet. {error}") from error
        if not self._docker_is_down:
            logger.warning("Going on with the images that are unpacked. %s", error)
        self._docker_is_down = True
        held = self._held
        self._held = {root.image.id: held.get(root.image.id, root) for root in roots.values()}
        return {tag: root.image for tag, root in roots.items()}

    def _work_in_background(self, missing: list[Image]) -> None:
        """Unpack and tidy when the images have changed, and now and then besides."""
        work = missing, set(self._held)
        busy = self._background and self._background.is_alive()
        if busy or (work == self._last_work and time.monotonic() < self._tidy_at):
            return
        self._last_work, self._tidy_at = work, time.monotonic() + _TIDY_EVERY_S
        self._background = threading.Thread(
            target=self._unpack_and_tidy, args=[missing], name="unpack", daemon=True
        )
        self._background.start()

    def _unpack_and_tidy(self, missing: list[Image]) -> None:
        try:
            with suppress(DockerUnavailable):
                self._roots.remove_unused(self._ids_in_docker)
        except OSError as error:
            logger.warning("Cannot remove an unused image's root: %s", error)
        for image in missing if self._prefetch else ():
            try:
                self.root(image)
            except EngineError as error:
                logger.warning("%s", error)

    def _ids_in_docker(self, tags: Collection[str]) -> dict[str, str]:
        return {tag: image.id for tag, image in self._source.find(tags).items()}
