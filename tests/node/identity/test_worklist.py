import logging
from dataclasses import replace
from datetime import date

import pytest

from adapters.scan import Identity
from node.identity.matching import DoubtError, from_orders
from tests.images import PATIENT
from tests.node.courier import Site

JANE = {"PatientID": "00123", "PatientName": "Doe^Jane^Ève", "PatientBirthDate": "19800229"}


@pytest.fixture
def site(tmp_path, pacs):
    with Site(tmp_path, pacs.address(), worklist=pacs.address()) as site:
        yield site


def test_the_only_order_gives_the_study_and_the_demographics(site, pacs, caplog):
    caplog.set_level(logging.DEBUG)
    order = pacs.add_order(**JANE, AccessionNumber="007", RequestedProcedureDescription="Head")
    pacs.add_order(**JANE, modality="CT")
    pacs.add_order(PatientID="123", PatientName="Roe^Richard")
    scan = site.reaches(site.add(Identity("00123")), "delivered")
    assert (scan.identity.source, scan.study_uid) == ("worklist", order.StudyInstanceUID)
    assert "Jane" not in caplog.text
    images = pacs.datasets()
    assert len(images) == 6
    for image in images:
        assert (image.PatientName, image.PatientBirthDate) == ("Doe^Jane^Ève", "19800229")
        assert (image.AccessionNumber, image.StudyDescription) == ("007", "Head")
        assert image.StudyInstanceUID == order.StudyInstanceUID


def test_no_order_holds_until_there_is_one(site, pacs):
    scan = site.reaches(site.add(), "held")
    assert "no order" in scan.error
    assert pacs.instances() == []
    pacs.add_order(**JANE)
    site.run("scan", "retry", scan.id)
    site.reaches(scan.id, "delivered")


def test_two_orders_hold_unless_the_accession_number_decides(site, pacs):
    pacs.add_order(**JANE, AccessionNumber="A1")
    second = pacs.add_order(**JANE, AccessionNumber="A2")
    assert "2 orders" in site.reaches(site.add(), "held").error
    assert "no order" in site.reaches(site.add(replace(PATIENT, accession="A3")), "held").error
    assert pacs.instances() == []
    decided = site.reaches(site.add(replace(PATIENT, accession="A2")), "delivered")
    assert decided.study_uid == second.StudyInstanceUID


def test_an_operator_picks_an_order_that_has_since_left_the_list(site, pacs):
    pacs.add_order(**JANE, AccessionNumber="A1")
    second = pacs.add_order(**JANE, AccessionNumber="A2")
    scan = site.reaches(site.add(), "held").id
    for order in pacs.orders.iterdir():
        order.unlink()
    shown = site.run("scan", "assign", scan).out
    assert "accession A1" in shown
    assert "accession A2" in shown
    assert "no order is known as A9" in site.run("scan", "assign", scan, "--order", "A9").err
    assert site.run("scan", "assign", scan, "--order", "A2", "--by", "Ann").status == 0
    site.reaches(scan, "delivered")
    assert {image.StudyInstanceUID for image in pacs.datasets()} == {second.StudyInstanceUID}
    assert site.events("identified")[0].actor.startswith("Ann")


def test_a_scan_without_an_id_is_never_matched_but_offered_the_days_orders(site, pacs):
    order = pacs.add_order(**JANE, AccessionNumber="A1", day="20260314")
    pacs.add_order(PatientID="9", PatientName="Roe^Richard", day="20260320")
    header = replace(PATIENT, patient_id="", accession="A1", study_date=date(2026, 3, 14))
    scan = site.reaches(site.add(header), "held")
    assert "no patient ID" in scan.error
    shown = site.run("scan", "assign", scan.id).out
    assert order.StudyInstanceUID in shown
    assert "Roe" not in shown
    site.run("scan", "assign", scan.id, "--order", order.StudyInstanceUID)
    assert site.reaches(scan.id, "delivered").patient_id == "00123"


def test_a_failed_query_is_retried_and_is_not_no_order(site, pacs):
    pacs.add_order(**JANE)
    pacs.stop()
    try:
        scan = site.add()
        assert "waiting for the worklist" in site.until(lambda: site.scan(scan).identity.reason)
        assert site.scan(scan).state == "delivering"
        site.reaches(site.add(Identity()), "held")
    finally:
        pacs.start()
    site.reaches(scan, "delivered")


ORDER = Identity("00123", "Doe^Jane", date(1980, 2, 29), "F", "HOSP", "A1", "1.2.3")


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ({"birth_date": date(1980, 2, 28)}, "birth date"),
        ({"sex": "M"}, "sex"),
        ({"issuer": "CLINIC"}, "issuer"),
        ({"study_uid": "1.2.4"}, "study UID"),
        ({"patient_name": "Doe^John"}, "name"),
        ({"patient_name": "Roe^Richard", "birth_date": date(1980, 2, 29)}, "name"),
    ],
)
def test_an_order_that_contradicts_the_scan_is_not_taken(header, words):
    with pytest.raises(DoubtError, match=words):
        from_orders(Identity("00123", **header), [ORDER])


@pytest.mark.parametrize(
    "header",
    [
        {"patient_name": "DOE, JANE"},
        {"patient_name": "Doe", "sex": "O"},
        {"patient_name": "Do^Jane", "birth_date": date(1980, 2, 29)},
        {"patient_name": "x", "accession": "A1"},
    ],
)
def test_the_orders_spelling_wins_when_the_patient_is_certain(header):
    assert from_orders(Identity("00123", **header), [ORDER]) == ORDER
