from datetime import timedelta

import pytest

from node.records import deliveries


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(deliveries, "MIN_WAIT", timedelta(seconds=0.1))
    monkeypatch.setattr(deliveries, "MAX_WAIT", timedelta(seconds=0.3))
