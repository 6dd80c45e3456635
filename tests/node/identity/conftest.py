import pytest

from tests.peers import Orthanc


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
