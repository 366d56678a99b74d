import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["KERAS_BACKEND"] = "torch"


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared_data(root):
    folder = root.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside test data (../shared/data) is absent")
    return folder
