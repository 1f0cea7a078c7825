import pytest


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    """The working folder, for tests that write files under plain names."""
    monkeypatch.chdir(tmp_path)
