"""Which builds of onnxruntime pip has installed, and the commands that leave just one.

`onnxruntime`, `-gpu`, `-openvino` and `-directml` all write the folder `onnxruntime`. Installing a second
overwrites the first, and uninstalling either then deletes the other's files. Nothing here imports it.
"""

import json
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

PLAIN = "onnxruntime"


class Build(NamedTuple):
    name: str
    version: str
    record: Path  # its dist-info folder

    @property
    def requirement(self) -> str:
        """The same release again, since another may need another CUDA; from its wheel, if it came as one."""
        origin = self.record / "direct_url.json"
        if origin.exists():
            return f'"{json.loads(origin.read_text())["url"]}"'
        return f"{self.name}=={self.version}"


def installed_builds() -> list[Build]:
    """Those that claim the folder which is imported. importlib.metadata would slow every start."""
    spec = find_spec(PLAIN)
    for folder in [Path(spec.origin).parent.parent] if spec and spec.origin else map(Path, sys.path):
        builds = {
            name: Build(name.replace("_", "-"), version, files.parent)
            for files in sorted(folder.glob("onnxruntime*.dist-info/RECORD"))
            if b"\nonnxruntime/__init__.py," in b"\n" + files.read_bytes()
            for name, _, version in [files.parent.stem.partition("-")]
        }
        if builds:
            return list(builds.values())
    return []


def damage() -> str | None:
    """What is wrong with the installed package and how to repair it, or None."""
    builds, spec = installed_builds(), find_spec(PLAIN)
    if len(builds) > 1:
        listed = " and ".join(f"{build.name} {build.version}" for build in builds)
        problem = f"{listed} are installed in one folder, so one has overwritten the other"
    elif spec and spec.origin:
        return None
    elif builds:
        problem = f"{builds[0].name} has lost its files, as happens when another build is uninstalled"
    else:
        return f"onnxruntime is not installed. Run `{_pip()} install {PLAIN}`, or install another build of it"
    # Nobody installs a build for an accelerator by accident, whereas many packages bring the plain one.
    kept = max(builds, key=lambda build: (build.name != PLAIN, build.record.stat().st_mtime))
    command = only(kept.name, builds)
    return f"{problem}. To repair {kept.name}, run `{command}`, adding its --index-url if it is not PyPI's"


def only(name: str, builds: Sequence[Build]) -> str:
    """The command that leaves that build whole, and no other."""
    others = " ".join(build.name for build in builds if build.name != name)
    again = [f"--force-reinstall --no-deps {build.requirement}" for build in builds if build.name == name]
    install = f"{_pip()} install {again[0] if again else name}"
    return f"{_pip()} uninstall --yes {others} && {install}" if others else install


def _pip() -> str:
    """This interpreter's, which need not be the one on the path."""
    return f'"{sys.executable}" -m pip' if " " in sys.executable else f"{sys.executable} -m pip"
