"""A program against the released interface, which must keep working."""

import pytest
from released_api import CHECKS


@pytest.mark.parametrize("group", CHECKS, ids=lambda group: group.__name__)
def test_group(group, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    group()
