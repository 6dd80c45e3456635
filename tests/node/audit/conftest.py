from datetime import date

import pytest

from adapters.pacs.embedded import EmbeddedPacs
from adapters.scan import Identity, Protocol, Scanner
from tests.node.running import Site
from tests.node.scans import tiny_scan

HOSTILE = "=HYPERLINK(1)^<script>alert(1)</script>[b];@SUM(2)"


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def clinic(request, tmp_path_factory):
    """A stopped node. Its scans `ai` and `plain` were delivered, and `held` has no patient."""
    folder = tmp_path_factory.mktemp("clinic")
    url = None if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    rules = [{"protocol": "t1*", "method": "sense"}]
    with EmbeddedPacs(folder / "pacs") as pacs:
        site = Site(folder / "site", pacs, database=url, reconstruction=None, rules=rules)
        patient = Identity("00123", "Müller^Åsa", date(1980, 2, 29), accession="A_1")
        other = {"protocol": Protocol("t1_sag"), "scanner": Scanner(station="MR2")}
        with site.inline():
            site.ai = site.deliver(tiny_scan(0, patient=patient))
            site.plain = site.deliver(tiny_scan(1, patient=Identity("123", HOSTILE), **other))
            site.held = site.deliver(tiny_scan(2, patient=Identity(), **other), "held")
    return site
