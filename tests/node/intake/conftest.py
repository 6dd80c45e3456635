import pytest

from node.records.spool import Spool


@pytest.fixture
def spool(tmp_path):
    return Spool(tmp_path / "data")
