"""Compiled kernels on disk. Any file may be missing or damaged, and the folder unwritable."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from convtune.tuner.core.files import cache_folder, read_checked, write_checked

_MOST_BYTES = 256 * 2**20


class CubinCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @classmethod
    def default(cls) -> Self:
        return cls(cache_folder() / "cubins")

    def read(self, recipe: str) -> bytes | None:
        """`recipe` is all that went into the compile."""
        path = self._path(recipe)
        with suppress(OSError):
            os.utime(path)
        return read_checked(path)

    def write(self, recipe: str, cubin: bytes) -> None:
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_checked(self._path(recipe), cubin)

    def trim(self, most_bytes: int = _MOST_BYTES) -> None:
        """Delete the least recently used, most of which lost their search."""
        with suppress(OSError):
            files = [(path.stat(), path) for path in self._folder.iterdir()]
            for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
                most_bytes -= status.st_size
                if most_bytes < 0:
                    path.unlink(missing_ok=True)

    def _path(self, recipe: str) -> Path:
        return self._folder / hashlib.sha256(recipe.encode()).hexdigest()
