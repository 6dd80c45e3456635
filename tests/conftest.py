import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real scans, which is not part of the project."""
    folder = os.environ.get("BIASRECON_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("BIASRECON_DATA does not name the folder of real scans")
    return Path(folder).resolve()
