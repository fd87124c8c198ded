"""Builds or finds the image of a single runtime."""

from sandpool_worker.images import build_images, find_images


def build_image(api, runtime, **options):
    return build_images(api, [runtime], **options)[runtime.name]


def find_image(api, runtime):
    return find_images(api, {runtime.name: runtime}).get(runtime.name)
