"""The package works as users install it: in a new environment, without torch, from another folder."""

import subprocess
import sys

import pytest


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_environment_runs_the_demo(source, root, tmp_path):
    scripts = tmp_path / "environment" / "bin"
    run(sys.executable, "-m", "venv", scripts.parent)
    if source == "wheel":
        run(scripts / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, root)
        (package,) = tmp_path.glob("*.whl")
        assert package.stat().st_size < 2e6
    elif (root / ".git").exists():
        package = f"git+{root.as_uri()}"
    else:
        pytest.skip("this copy is not a git checkout")
    run(scripts / "pip", "install", "--no-compile", package)
    assert "torch" not in run(scripts / "pip", "list")
    assert "accuracy" in run(scripts / "graphmetrics", "demo", cwd=tmp_path)
