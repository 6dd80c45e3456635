from datetime import timedelta

import pytest

from node.delivery import progress


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(progress, "FIRST_WAIT", timedelta(seconds=0.1))
    monkeypatch.setattr(progress, "LONGEST_WAIT", timedelta(seconds=0.3))
