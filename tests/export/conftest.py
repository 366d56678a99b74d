import subprocess

import bare
import numpy as np
import pytest


@pytest.fixture(scope="session")
def oldest(root):
    """Runs graphs, each over the .npz beside it, on the oldest onnxruntime that the docs name."""
    python = root / ".cache" / "oldest-onnxruntime" / "bin" / "python"
    if not python.exists():
        pytest.skip("needs onnxruntime 1.17: run .ci/setup.d/oldest-onnxruntime.sh")

    def run(graphs):
        done = subprocess.run([python, "-E", bare.__file__, *graphs], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return [dict(np.load(graph.with_suffix(".out.npz"))) for graph in graphs]

    return run
