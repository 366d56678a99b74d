"""Rebuild the package's graphs from the torch modules: `python export/build_graphs.py [STEP ...]`."""

from pathlib import Path

import click

from graphmetrics import graphs
from graphmetrics.export.author import package_graphs
from graphmetrics.export.schema import schema_files

PACKAGE = Path(graphs.__file__).parent


@click.command()
@click.argument("steps", nargs=-1)
@click.option("--out", type=Path, default=PACKAGE, help="The folder to write to.")
def main(steps, out):
    built = dict(package_graphs(steps)) | ({} if steps else schema_files())
    if not steps and out == PACKAGE:
        for stale in out.rglob("*.onnx"):
            stale.unlink()
    for name, model in built.items():
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_bytes(model)
    print(f"wrote {len(built)} files to {out}")


if __name__ == "__main__":
    main()
