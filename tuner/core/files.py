"""The cache folder of a process that has no Settings, and files that processes share."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

FOLDER_VARIABLE = "CONVTUNE_CACHE_DIR"

_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    root = os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_path("convtune")
    return Path(root).expanduser().absolute()


@contextmanager
def open_whole(path: Path) -> Iterator[BinaryIO]:
    """Other processes read the old file or the new one, never a part. Raises OSError."""
    partial = path.with_name(f".convtune-{os.urandom(8).hex()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file, or make it and its folder. Raises OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_whole(path) as file:
        file.write(content)


def write_checked(path: Path, code: bytes) -> None:
    """With a digest at its end, for machine code: a loader crashes on a file that is cut short."""
    write_whole(path, code + hashlib.sha256(code).digest())


def read_checked(path: Path) -> bytes | None:
    """None if it is missing, unreadable or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    code, digest = content[:-_DIGEST_BYTES], content[-_DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == digest else None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for any other process that holds this file, which is emptied. Raises OSError."""
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing would not release it while a forked child holds a copy.
            fcntl.flock(lock, fcntl.LOCK_UN)
