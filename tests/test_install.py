"""The package works as users install it: in a new environment, without torch, from another folder."""

import hashlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest

ROOT = Path(__file__).parent.parent
# A PYTHONPATH would put this checkout in front of what was installed.
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def attempt(*command, env=CLEAN, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env, **options)


def run(*command, **options):
    result = attempt(*command, **options)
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
    (first_steps,) = re.findall(r"\$ graphmetrics demo[^`]*", (root / "README.md").read_text())
    for _, program, *arguments in map(shlex.split, first_steps.splitlines()):
        assert "accuracy" in run(scripts / program, *arguments, cwd=tmp_path)


def beside_another_build():
    """The README's commands."""
    (block,) = re.findall(r"\$ pip install --no-deps[^`]*", (ROOT / "README.md").read_text())
    return [shlex.split(line)[1:] for line in block.splitlines()]


def test_the_readme_lists_every_dependency_but_onnxruntime():
    (listed,) = re.findall(r"^dependencies = \[(.*?)]", (ROOT / "pyproject.toml").read_text(), re.M | re.S)
    others = [each for each in re.findall(r'"(.*)"', listed) if not each.startswith("onnxruntime")]
    assert beside_another_build() == [["pip", "install", "--no-deps", "."], ["pip", "install", *others]]


def remedy(message):
    return re.findall("[Rr]un `(.*?)`", message)[-1]


@pytest.mark.slow
def test_another_build_is_left_untouched_and_repaired_if_overwritten(tmp_path):
    scripts = tmp_path / "an environment" / "bin"
    run(sys.executable, "-m", "venv", scripts.parent)
    pip, command = (scripts / "python", "-m", "pip"), scripts / "graphmetrics"
    run(*pip, "install", "--no-compile", "onnxruntime-openvino")
    (package,) = scripts.parent.glob("lib/*/site-packages/onnxruntime")

    def files():
        paths = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path: hashlib.sha256(path.read_bytes()).digest() for path in paths}

    def assert_whole():
        assert files() == before
        result = attempt(command, "demo", cwd=tmp_path)
        assert (result.returncode, "accuracy" in result.stdout) == (0, True), result.stderr
        assert "onnxruntime" not in result.stderr

    before = files()
    for program, *arguments in beside_another_build():
        run(scripts / program, *arguments, cwd=ROOT)
    assert_whole()

    run(*pip, "install", "--no-compile", ROOT)
    assert files() != before
    doctor = attempt(command, "doctor", cwd=tmp_path)
    demo = [ROOT / "graphmetrics/demo" / name for name in ("model.onnx", "data.npz")]
    missing = attempt(command, "eval", *demo, "--provider", "openvino", cwd=tmp_path)
    assert (doctor.returncode, missing.returncode) == (2, 2)
    assert "have overwritten each other" in missing.stderr
    assert remedy(doctor.stderr) == remedy(missing.stderr)
    run("sh", "-c", remedy(missing.stderr))
    assert_whole()

    run(*pip, "install", "--no-compile", "onnxruntime")
    run(*pip, "uninstall", "--yes", "onnxruntime")
    emptied = attempt(command, "doctor", cwd=tmp_path)
    assert "onnxruntime-openvino has lost its files" in emptied.stderr
    run("sh", "-c", remedy(emptied.stderr))
    assert_whole()


@pytest.fixture
def imported(tmp_path):
    """What importing graphmetrics says, where these distributions claim the folder `onnxruntime`."""

    def said(*distributions, package):
        for name in distributions:
            (tmp_path / f"{name}.dist-info").mkdir(exist_ok=True)
            folder = "onnxruntime_qnn" if "qnn" in name else "onnxruntime"
            (tmp_path / f"{name}.dist-info/RECORD").write_text(f"{folder}/__init__.py,,\n")
        real = Path(onnxruntime.__file__).parent
        if package == "whole":
            (tmp_path / "onnxruntime").symlink_to(real)
        elif package != "gone":
            (tmp_path / "onnxruntime/capi").mkdir(parents=True)
        if package == "failing":
            (tmp_path / "onnxruntime/__init__.py").write_text("raise ImportError('libcudart is missing')")
        for each in (*real.parent.glob("numpy*"), real.parent / "google"):
            (tmp_path / each.name).symlink_to(each)
        env = CLEAN | {"PYTHONPATH": f"{ROOT}{os.pathsep}{tmp_path}"}
        result = attempt(sys.executable, "-S", "-c", "import graphmetrics", env=env)
        return result.returncode, "".join(result.stderr.splitlines()[-1:])

    return said


PLAIN, GPU = "onnxruntime-1.32.0", "onnxruntime_gpu-1.23.2"
REINSTALL = f"{sys.executable} -m pip install --force-reinstall --no-deps onnxruntime-gpu==1.23.2"
REPLACE = f"{sys.executable} -m pip uninstall --yes onnxruntime && {REINSTALL}"


@pytest.mark.parametrize(
    ("distributions", "package", "code", "command"),
    [
        ([GPU, PLAIN], "whole", 0, REPLACE),
        ([GPU, PLAIN], "failing", 1, REPLACE),
        ([GPU], "empty", 1, REINSTALL),
        ([GPU], "gone", 1, REINSTALL),
        ([], "empty", 1, f"{sys.executable} -m pip install onnxruntime"),
    ],
    ids=["two builds", "two builds that fail", "an empty module", "no module", "no build"],
)
def test_the_import_gives_the_remedy(imported, distributions, package, code, command):
    exit_code, message = imported(*distributions, package=package)
    assert (exit_code, remedy(message)) == (code, command)


def test_a_build_from_a_wheel_is_repaired_from_that_wheel(imported, tmp_path):
    (tmp_path / f"{GPU}.dist-info").mkdir()
    (tmp_path / f"{GPU}.dist-info/direct_url.json").write_text('{"url": "file:///wheels/jetson.whl"}')
    assert remedy(imported(GPU, package="gone")[1]).endswith('--no-deps "file:///wheels/jetson.whl"')


def test_a_plugin_is_not_a_second_build(imported):
    assert imported(PLAIN, "onnxruntime_qnn-2.0.0", package="whole") == (0, "")


def test_another_failure_keeps_its_own_message(imported):
    assert imported(GPU, package="failing") == (1, "ImportError: libcudart is missing")
