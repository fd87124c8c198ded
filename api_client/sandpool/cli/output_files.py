"""Saves the files that a program produced."""

import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

from sandpool.cli.terminal import note
from sandpool.errors import ConfigError
from sandpool.formatting import counted
from sandpool.models.file import File
from sandpool.models.paths import clean_path
from sandpool.models.result import Result

_NAMED = 5


def prepare_folder(folder: Path | None) -> None:
    """Create the folder now, so that a bad `--out` fails before the job runs."""
    if folder is None:
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot make {folder} ({error.strerror}); give another --out.") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ConfigError(f"Cannot write in {folder}; give another --out.")


def save_files(result: Result, folder: Path) -> None:
    for path, file in result.files.items():
        try:
            _save(file, folder, clean_path(path))
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise ConfigError(
                f"Cannot save {path} in {folder} ({reason}); give --out an empty folder."
            ) from None
    if result.files:
        note(f"Saved {describe_files(result)} in {folder}.")


def describe_files(result: Result) -> str:
    names = list(result.files)
    shown = ", ".join(names[:_NAMED]) + (", ..." if len(names) > _NAMED else "")
    return f"{counted(len(names), 'file')} ({shown})"


def _save(file: File, folder: Path, path: str) -> None:
    """Save one file without following symlinks, since an untrusted program chose `path`."""
    *parents, name = path.split("/")
    with ExitStack() as opened:
        content = opened.enter_context(file.open())
        at = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        opened.callback(os.close, at)
        for parent in parents:
            with suppress(FileExistsError):
                os.mkdir(parent, dir_fd=at)
            at = os.open(parent, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=at)
            opened.callback(os.close, at)
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=at)
        fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=at)
        with open(fd, "wb") as to:
            shutil.copyfileobj(content, to)
