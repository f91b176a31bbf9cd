"""Where derived files go, since a dataset's own folder is never written to."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "ssod-jax"
