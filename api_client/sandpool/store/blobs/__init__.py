"""The blob store: large content in a directory or in S3, named by its SHA-256."""

from sandpool.store.blobs.gc import Reservation, collect, release, reserve
from sandpool.store.blobs.operations import commit, content_of, find, put, put_if_large

__all__ = [
    "Reservation",
    "collect",
    "commit",
    "content_of",
    "find",
    "put",
    "put_if_large",
    "release",
    "reserve",
]
