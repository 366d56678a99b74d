"""Rebuild the package's graphs from the torch modules: `python export/build_graphs.py [STEP ...]`."""

import sys
from pathlib import Path

from graphmetrics import graphs
from graphmetrics.export.author import package_graphs

if __name__ == "__main__":
    folder, steps = Path(graphs.__file__).parent, sys.argv[1:]
    built = dict(package_graphs(steps))
    if not steps:
        for stale in folder.rglob("*.onnx"):
            stale.unlink()
    for name, model in built.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(model)
    print(f"wrote {len(built)} graphs to {folder}")
