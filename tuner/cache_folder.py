"""Where a process that has no Settings keeps what it can make again."""

import os
from pathlib import Path

import platformdirs

FOLDER_VARIABLE = "CONVTUNE_CACHE_DIR"


def cache_folder() -> Path:
    root = os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_path("convtune")
    return Path(root).expanduser().absolute()
