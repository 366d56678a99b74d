import pytest


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GRAPHMETRICS_TRACEBACK", raising=False)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    """So that a few thousand saved predictions cross from one block into the next."""
    monkeypatch.setattr("graphmetrics.evaluation.job._SAVED_BLOCK_ROWS", 1024)
