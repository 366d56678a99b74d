"""The identity of a model or another large file."""

import hashlib
from pathlib import Path


def file_sha256(*paths: Path) -> str:
    found = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while data := file.read(1 << 20):
                found.update(data)
    return found.hexdigest()
