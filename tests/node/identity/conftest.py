import pytest

from tests.node.courier import CourierSite
from tests.peers import HOST, Orthanc
from tests.programs import free_port


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("pacs")) as server:
        yield server


@pytest.fixture
def pacs(orthanc):
    """An Orthanc without images or orders."""
    for patient in orthanc.json("/patients"):
        orthanc.request(f"/patients/{patient}", "DELETE")
    for order in orthanc.orders.iterdir():
        order.unlink()
    return orthanc


@pytest.fixture
def site(tmp_path, pacs):
    with CourierSite(tmp_path, pacs.address()) as site:
        yield site


@pytest.fixture
def idle(tmp_path):
    """A site that decides whose scans are, and never starts to send them."""
    site = CourierSite(tmp_path, {"host": HOST, "port": free_port(), "ae_title": "PACS"})
    yield site
    site.database.close()
