import pytest

from adapters.pacs.embedded import EmbeddedPacs
from tests.node.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """The `database` setting for an empty database of each kind."""
    return None if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


@pytest.fixture
def embedded_pacs(tmp_path):
    with EmbeddedPacs(tmp_path / "pacs") as pacs:
        yield pacs


@pytest.fixture
def site(tmp_path, embedded_pacs, database_url):
    from tests.node.running import Site

    return Site(tmp_path / "site", embedded_pacs, database=database_url)
