import gc
import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["KERAS_BACKEND"] = "torch"
# Idle threads of torch and numpy would spin, on cores that the other tests need.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
os.environ["OPENBLAS_NUM_THREADS"] = "1"


def pytest_collection_finish():
    """Else each full garbage collection walks all of torch, Keras and scikit-learn."""
    gc.freeze()


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared_data(root):
    folder = root.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside test data (../shared/data) is absent")
    return folder
