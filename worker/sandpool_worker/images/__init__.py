"""Finds and builds the image of each runtime. docs/runtimes.md describes the layers."""

from sandpool_worker.images.build import build_image, build_images
from sandpool_worker.images.lookup import find_image, find_images

__all__ = ["build_image", "build_images", "find_image", "find_images"]
