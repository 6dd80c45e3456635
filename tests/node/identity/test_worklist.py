import logging
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from time import time_ns

import pytest

from adapters.scan import Identity, Protocol
from node.records.tables import ScanIdentity
from tests.images import PATIENT
from tests.node.courier import CourierSite
from tests.peers import Wlmscpfs, write_order

JANE = {"PatientID": "00123", "PatientName": "Doe^Jane^Ève", "PatientBirthDate": "19800229"}


@pytest.fixture
def site(tmp_path, pacs):
    with CourierSite(tmp_path, pacs.address(), worklist=pacs.address()) as site:
        yield site


def test_the_only_order_gives_the_study_and_the_demographics(site, pacs, caplog):
    caplog.set_level(logging.DEBUG)
    order = pacs.add_order(**JANE, AccessionNumber="007", RequestedProcedureDescription="Head")
    pacs.add_order(**JANE, modality="CT")
    pacs.add_order(PatientID="123", PatientName="Roe^Richard")
    scan = site.reaches(site.add(), "delivered")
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


def test_a_clock_that_is_put_back_does_not_delay_the_next_query(site, pacs, monkeypatch):
    class Earlier(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) - timedelta(hours=2)

    pacs.add_order(**JANE)
    pacs.stop()
    try:
        scan = site.add()
        site.until(lambda: site.events("worklist failed"))
        monkeypatch.setattr("node.records.columns.datetime", Earlier)
        monkeypatch.setattr("time.time", lambda: time_ns() / 1e9 - 2 * 3600)
    finally:
        pacs.start()
    site.reaches(scan, "delivered")


def outcome(site, *arguments, **options):
    """The scan, once it is delivered or held."""
    key = site.add(*arguments, **options)
    return site.until(lambda: (scan := site.scan(key)).state in ("delivered", "held") and scan)


def clear(pacs):
    for order in pacs.orders.iterdir():
        order.unlink()


@pytest.mark.parametrize(
    "details",
    [{"day": "20990101"}, {"day": "20200101", "status": "COMPLETED"}, {"status": "CANCELED"}],
)
def test_another_visits_order_is_not_taken(site, pacs, details):
    pacs.add_order(**JANE, **details)
    assert outcome(site).state == "held"


def test_todays_order_is_taken_beside_a_later_one(site, pacs):
    pacs.add_order(**JANE, day="20990101")
    today = pacs.add_order(**JANE)
    assert outcome(site).study_uid == today.StudyInstanceUID


@pytest.mark.parametrize(
    ("typed", "ordered", "state"),
    [
        ("", "Doe^Jane", "held"),
        ("xxxxxx", "Doe^Jane", "held"),
        ("Doe^Bella", "Doe^Anna", "held"),
        ("Garcia Lopez^Jose Maria", "Garcia^Maria", "held"),
        ("MUELLER^JUERGEN", "Müller^Jürgen", "delivered"),
    ],
)
def test_the_whole_name_must_agree_in_some_spelling(site, pacs, typed, ordered, state):
    pacs.add_order(**JANE | {"PatientName": ordered})
    assert outcome(site, replace(PATIENT, patient_name=typed)).state == state


@pytest.mark.parametrize("status", [None, "COMPLETED"])
def test_an_exam_keeps_an_order_that_has_left_the_list_or_is_completed(site, pacs, status):
    order = pacs.add_order(**JANE, AccessionNumber="A1")
    outcome(site, protocol=Protocol(frame_of_reference_uid="1.2.3"))
    clear(pacs)
    pacs.add_order(**JANE, day="20990101")
    if status:
        keys = {"AccessionNumber": "A1", "StudyInstanceUID": order.StudyInstanceUID}
        pacs.add_order(**JANE, **keys, status=status)
    later = outcome(site, protocol=Protocol(frame_of_reference_uid="1.2.4"))
    assert (later.state, later.study_uid) == ("delivered", order.StudyInstanceUID)


def test_an_exam_does_not_keep_a_cancelled_order(site, pacs):
    order = pacs.add_order(**JANE)
    outcome(site)
    clear(pacs)
    pacs.add_order(**JANE, StudyInstanceUID=order.StudyInstanceUID, status="CANCELED")
    assert "cancelled" in outcome(site).error


def test_the_evenings_scan_is_offered_the_mornings_order_but_does_not_join_it(site, pacs):
    morning, evening = (
        replace(PATIENT, study_date=date(2026, 3, 14), study_time=time(hour)) for hour in (8, 19)
    )
    order = pacs.add_order(**JANE, AccessionNumber="A1", day="20260314")
    outcome(site, morning)
    clear(pacs)
    held = outcome(site, evening)
    assert held.state == "held"
    assert site.run("scan", "assign", held.id, "--order", "A1").status == 0
    assert site.reaches(held.id, "delivered").study_uid == order.StudyInstanceUID

    second = pacs.add_order(**JANE, AccessionNumber="A2", day="20260315")
    next_day = outcome(site, replace(morning, study_date=date(2026, 3, 15)))
    assert next_day.study_uid == second.StudyInstanceUID


def test_an_order_chosen_for_one_scan_is_not_replaced_by_the_other_for_the_next(site, pacs):
    pacs.add_order(**JANE, AccessionNumber="A1")
    pacs.add_order(**JANE, AccessionNumber="A2")
    site.run("scan", "assign", outcome(site).id, "--order", "A1")
    clear(pacs)
    pacs.add_order(**JANE, AccessionNumber="A2")
    assert outcome(site).state == "held"


def test_a_twins_own_order_is_offered_first_and_her_sisters_needs_an_override(site, pacs):
    pacs.add_order(**JANE | {"PatientName": "Doe^Anna"}, AccessionNumber="A1")
    pacs.add_order(**JANE | {"PatientName": "Doe^Bella", "PatientID": "124"}, AccessionNumber="A2")
    scan = outcome(site, replace(PATIENT, patient_name="Doe^Bella")).id
    shown = site.run("scan", "assign", scan).out
    assert shown.index("accession A2") < shown.index("accession A1")
    assert "--override" in site.run("scan", "assign", scan, "--order", "A1").err
    assert site.run("scan", "assign", scan, "--order", "A2").status == 0
    assert site.reaches(scan, "delivered").patient_id == "124"


@pytest.mark.parametrize("typed", ["Möller^Jörg", ""])
def test_a_worklist_that_declares_no_character_set_never_garbles_a_name(tmp_path, pacs, typed):
    header = Identity("7", typed, accession="A1")
    with Wlmscpfs(tmp_path) as ris:
        write_order(ris.orders, PatientID="7", PatientName="Möller^Jörg", AccessionNumber="A1")
        with CourierSite(tmp_path, pacs.address(), worklist=ris.address()) as site:
            scan = outcome(site, header)
            assert scan.state == "held"
            assert "character_set" in scan.error
        worklist = ris.address(character_set="ISO_IR 192")
        with CourierSite(tmp_path, pacs.address(), worklist=worklist) as site:
            site.run("scan", "retry", scan.id)
            site.reaches(scan.id, "delivered")
    assert {str(image.PatientName) for image in pacs.datasets()} == {"Möller^Jörg"}


def test_an_added_order_does_not_take_over_the_scans_of_the_first(site, pacs):
    pacs.add_order(**JANE, AccessionNumber="HEAD")
    head = outcome(site)
    pacs.add_order(**JANE, AccessionNumber="SPINE")
    spine = [outcome(site) for _ in range(2)]
    assert {scan.state for scan in spine} == {"held"}
    site.run("scan", "assign", spine[0].id, "--order", "SPINE", "--exam")
    scans = [site.reaches(scan.id, "delivered") for scan in (head, *spine, outcome(site))]
    assert [scan.accession for scan in scans] == ["HEAD", "SPINE", "SPINE", "SPINE"]


def test_of_two_orders_the_one_that_stays_on_the_list_is_not_taken(site, pacs):
    """The one that left may have been started, so the scan would be its own."""
    pacs.add_order(**JANE, AccessionNumber="A1")
    stays = pacs.add_order(**JANE, AccessionNumber="A2")
    first = outcome(site)
    clear(pacs)
    pacs.add_order(**JANE, AccessionNumber="A2", StudyInstanceUID=stays.StudyInstanceUID)
    assert "has left the worklist" in outcome(site).error
    for _ in range(2):
        site.run("scan", "retry", first.id)
        site.until(lambda: site.scan(first.id).identity.status != "pending")
        assert "has left the worklist" in site.scan(first.id).error
    assert site.run("scan", "assign", first.id, "--order", "A1").status == 0


def test_an_order_that_replaces_a_faulty_one_is_taken_on_retry(site, pacs):
    pacs.add_order(**JANE | {"PatientBirthDate": "19800228"})
    scan = outcome(site).id
    clear(pacs)
    order = pacs.add_order(**JANE)
    site.run("scan", "retry", scan)
    assert site.reaches(scan, "delivered").study_uid == order.StudyInstanceUID


def test_a_damaged_row_keeps_no_other_scan_waiting(tmp_path, pacs):
    pacs.add_order(**JANE)
    site = CourierSite(tmp_path, pacs.address(), worklist=pacs.address())
    damaged = site.add(Identity("7", "Roe^Richard"))
    with site.database.write() as session:
        session.get(ScanIdentity, damaged).header = {}
    with site:
        assert outcome(site).state == "delivered"
        assert site.scan(damaged).state == "held"
