"""Write a file whole or not at all."""

import os
from collections.abc import Callable
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """A crash or a full disk leaves the earlier file as it was."""
    final = Path(path).resolve()
    if not final.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {final.parent}")
    if final.exists() and not final.is_file():
        final.write_bytes(data)  # a device or a pipe must not be replaced
        return
    partial = final.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as file:
            if final.exists():
                partial.chmod(final.stat().st_mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


def is_replaceable(path: Path, is_ours: Callable[[], bool]) -> bool:
    """Whether it holds nothing, or what an earlier run wrote. `is_ours` may raise ValueError for a no."""
    try:
        return not path.is_file() or not path.stat().st_size or is_ours()
    except ValueError:
        return False
