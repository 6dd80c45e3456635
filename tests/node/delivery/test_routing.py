import pytest

from adapters.scan import Protocol
from node.errors import NodeError
from node.settings.delivery import Rule, rule_for
from tests.node.courier import CourierSite
from tests.peers import HOST, Storescp

ADDRESS = {"host": HOST, "port": 104, "ae_title": "PACS"}


def test_the_first_matching_rule_wins():
    rules = [Rule(scanner="mr1", protocol="T2_*", method="sense"), Rule(scanner="mr?", method="tv")]
    assert rule_for(rules, "MR1", "t2_tra").method == "sense"
    assert rule_for(rules, "mr1", "t1").method == "tv"
    assert rule_for(rules, "other", "t2_tra") == Rule()


def test_rules_choose_the_destinations_and_resend_reaches_any(tmp_path):
    rules = [{"protocol": "study_*", "destinations": ["lab"]}, {"destinations": ["pacs"]}]
    with (
        Storescp(tmp_path) as pacs,
        Storescp(tmp_path) as lab,
        CourierSite(tmp_path, pacs.address(), lab.address(name="lab"), rules=rules) as site,
    ):
        clinical = site.reaches(site.add(), "delivered").id
        site.reaches(site.add(protocol=Protocol("study_7")), "delivered")
        assert {image.ProtocolName for image in pacs.datasets()} == {"t2_tra"}
        assert {image.ProtocolName for image in lab.datasets()} == {"study_7"}
        site.run("scan", "resend", clinical, "--destination", "lab")
        site.reaches(clinical, "delivered")
        assert (len(pacs.datasets()), len(lab.datasets())) == (6, 12)


def test_a_scan_waits_for_a_destination_and_follows_a_renamed_one(tmp_path):
    with CourierSite(tmp_path) as site:
        scan = site.add()
        assert "no destination" in site.scan(scan).error
    pacs = Storescp(tmp_path)
    with CourierSite(tmp_path, pacs.address(name="old")) as site:
        site.run("scan", "retry", scan)
        site.until(lambda: site.deliveries("old"))
    with pacs, CourierSite(tmp_path, pacs.address()) as site:
        assert "old: no longer configured" in site.reaches(scan, "held").error
        site.run("scan", "retry", scan)
        site.reaches(scan, "delivered")
        assert len(pacs.datasets()) == 6


@pytest.mark.parametrize(
    ("destinations", "sections", "words"),
    [
        ([{"host": HOST, "port": 104}], {}, "ae_title is missing"),
        ([ADDRESS | {"ae_title": "A" * 17}], {}, "1 to 16"),
        ([ADDRESS | {"comitment": True}], {}, "unknown key"),
        ([ADDRESS | {"name": "../x"}], {}, "name"),
        ([ADDRESS, ADDRESS], {}, "two destinations"),
        ([ADDRESS], {"rules": [{"destinations": ["pax"]}]}, "'pax'"),
        ([{"url": "http://pacs.invalid", "commitment": True}], {}, "STOW-RS"),
        ([{"url": "https://me:secret@pacs.invalid"}], {}, "authorization_file"),
        ([{"url": "http://pacs.invalid", "tls": {}}], {}, "https"),
        ([{"url": "http://pacs.invalid", "authorization_file": "a"}], {}, "https"),
        ([ADDRESS], {"dicom": {"host": "0.0.0.0"}}, "allow"),
    ],
)
def test_faulty_settings_are_named(tmp_path, destinations, sections, words):
    with pytest.raises(NodeError, match=words):
        CourierSite(tmp_path, *destinations, **sections)
