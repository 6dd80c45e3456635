"""What a correction means for the other scans of its exam."""

from dataclasses import replace
from datetime import date, time

import pytest

from adapters.scan import Identity, Protocol, Scanner
from node.actions import corrections
from node.actions.corrections import Request
from node.actions.guards import Operator
from node.errors import StaleError
from node.records.tables import Scan
from tests.images import PATIENT
from tests.node.courier import CourierSite
from tests.peers import Storescp
from tests.scripted_pacs import ScriptedPacs

JANE = "--patient-id", "00123", "--patient-name", "Doe^Jane"
RICHARD = "--patient-id", "456", "--patient-name", "Roe^Richard"
SAM = "--patient-id", "789", "--patient-name", "Poe^Sam"


def at(hour, minute=0, day=14, **more):
    return Protocol(series_date=date(2026, 3, day), series_time=time(hour, minute), **more)


def assign(site, scan, *options):
    output = site.run("scan", "assign", scan, *options)
    assert output.status == 0, output.err
    return output.out


def whose(site, *scans):
    """Each scan's patient ID, or "held"."""
    rows = [site.scan(scan).identity for scan in scans]
    return [row.patient_id if row.status == "settled" else row.status for row in rows]


def test_the_exams_later_scans_follow_its_correction_into_one_study(site, pacs):
    first = site.reaches(site.add(protocol=at(23, 10)), "delivered").id
    assign(site, first, *RICHARD, "--exam")
    later = [site.add(protocol=at(23, 50)), site.add(protocol=at(0, 40, day=15))]
    assert len({site.reaches(scan, "delivered").study_uid for scan in (first, *later)}) == 1
    assert sorted(image.PatientID for image in pacs.datasets()) == ["00123"] * 6 + ["456"] * 18


def test_an_exam_without_a_patient_is_named_once(idle):
    session = Protocol(frame_of_reference_uid="1.2.3")
    assign(idle, idle.add(Identity(), protocol=session), *RICHARD, "--exam")
    stranger = idle.add(Identity(), protocol=Protocol(frame_of_reference_uid="1.2.4"))
    assert whose(idle, idle.add(Identity(), protocol=session), stranger) == ["456", "held"]


def test_a_cancelled_mate_is_corrected_too(site, pacs):
    mate, scan = site.add(), site.add()
    site.reaches(mate, "delivered")
    with site.database.write() as session:
        session.get(Scan, mate).state = "cancelled"
    said = assign(site, scan, *RICHARD, "--exam")
    assert (site.scan(mate).state, whose(site, mate)) == ("cancelled", ["456"])
    assert all(series.uid in said for series in site.scan(mate).series)


@pytest.mark.parametrize("mark", ["before", "after"])
def test_a_duplicate_follows_its_original_without_exam(site, mark):
    original, copy = site.add(), site.add()
    site.reaches(copy, "delivered")
    if mark == "after":  # The worker finds the same content only once it has read the copy.
        assign(site, original, *RICHARD)
    with site.database.write() as session:
        session.get(Scan, copy).duplicate_of = original
        if mark == "after":
            session.get(Scan, copy).state = "held"
    site.run("scan", "retry", copy) if mark == "after" else assign(site, original, *RICHARD)
    assert whose(site, original, copy) == ["456", "456"]


def test_without_exam_nothing_spreads_and_a_later_scan_is_held(idle):
    earlier, scan = idle.add(), idle.add()
    assert earlier in assign(idle, scan, *RICHARD)
    later = idle.add()
    assert whose(idle, earlier, scan, later) == ["00123", "456", "held"]
    assert scan in idle.scan(later).error
    assert idle.run("scan", "retry", later).status == 1
    assign(idle, scan, *RICHARD, "--exam")
    assert whose(idle, earlier, scan, later) == ["456"] * 3


@pytest.mark.parametrize(
    "second",
    [
        {"protocol": at(11, 30)},
        {"protocol": at(9, 20, frame_of_reference_uid="1.2.4")},
        {"protocol": at(9, 20, measurement_id="1_21_31_1")},
        {"protocol": at(9, 20), "scanner": Scanner(serial="2")},
        {"protocol": at(9, day=21)},
    ],
)
def test_the_real_owner_of_a_misused_order_is_never_made_somebody_else(site, second):
    header = replace(PATIENT, accession="A1")
    misfiled = site.add(header, protocol=at(9, frame_of_reference_uid="1.2.3"))
    known = site.reaches(site.add(header, **second), "delivered").id
    assert known in assign(site, misfiled, *RICHARD, "--exam")
    later = site.add(header, **second)
    assert whose(site, known, later) == ["held", "held"]
    assert site.scan(known).state == "held"
    assert site.run("scan", "resend", known).status == 1

    assign(site, known, *JANE, "--exam")
    assert whose(site, misfiled, known, later) == ["456", "00123", "00123"]
    assert len(site.reaches(known, "delivered").series) == 2


def test_a_long_exam_is_covered_from_end_to_end(idle):
    scans = [idle.add(protocol=at(hour, 30 * (hour % 2))) for hour in (9, 10)]
    scans += [idle.add(protocol=at(10, 50)), idle.add(protocol=at(11, 40))]
    assign(idle, scans[-1], *RICHARD, "--exam")
    assert whose(idle, *scans) == ["456"] * 4


def test_two_people_under_one_registration_stay_apart(idle):
    first, second, third = idle.add(), idle.add(), idle.add()
    assign(idle, third, *SAM)
    assign(idle, first, *RICHARD, "--exam")
    assert whose(idle, first, second, third, idle.add()) == ["456", "456", "789", "held"]


def test_a_second_correction_overrules_the_first_for_later_scans(idle):
    scan = idle.add()
    assign(idle, scan, *RICHARD, "--exam")
    mate = idle.add()
    assign(idle, scan, *SAM, "--exam")
    assert whose(idle, scan, mate, idle.add()) == ["789"] * 3


def test_a_mistyped_id_is_held_at_the_next_visit_but_its_owner_is_not(idle):
    mistyped = replace(PATIENT, patient_id="456")
    assign(idle, idle.add(mistyped, protocol=at(9)), *JANE, "--exam")
    again = idle.add(mistyped, protocol=at(9, day=28))
    owner = idle.add(Identity("456", "Roe^Richard"), protocol=at(15))
    assert whose(idle, again, owner) == ["held", "456"]


def test_a_patient_who_was_picked_by_mistake_is_not_held_at_her_next_visit(idle):
    assign(idle, idle.add(protocol=at(9)), *RICHARD, "--exam")
    assert whose(idle, idle.add(protocol=at(9, day=28))) == ["00123"]


def test_a_frame_of_reference_that_a_converter_writes_into_every_file_links_nothing(idle):
    assign(idle, idle.add(Identity(), protocol=at(9, day=13, frame_of_reference_uid="1.2")), *SAM)
    same = at(9, frame_of_reference_uid="1.2")
    assign(idle, idle.add(Identity(), protocol=same), *RICHARD, "--exam")
    assert whose(idle, idle.add(Identity(), protocol=same)) == ["held"]


def test_an_override_covers_only_what_the_person_saw(idle):
    scan, operator = idle.add(), Operator(idle.settings, idle.database, "Ann")
    request = Request(typed={"patient_id": "456", "patient_name": "Roe^Richard"}, exam=True)
    seen = corrections.propose(operator, scan, request)
    assert [difference.field for difference in seen.differences] == ["patient ID", "name"]
    mate = idle.add()
    with pytest.raises(StaleError):
        corrections.assign(operator, scan, request, seen=seen.version)
    assert whose(idle, scan, mate) == ["00123"] * 2
    seen = corrections.propose(operator, scan, request)
    assert corrections.assign(operator, scan, request, seen=seen.version).covered == [scan, mate]


def test_no_image_follows_the_one_in_flight_at_a_correction(tmp_path):
    def correct_at_the_second(number):
        if number == 1:
            assign(site, scan, *RICHARD)
        return 0

    with ScriptedPacs(correct_at_the_second) as pacs:
        site = CourierSite(tmp_path, pacs.address())
        scan = site.add(shape=(6, 8, 8))
        with site:
            site.reaches(scan, "delivered")
    assert len(pacs.received) == 2 + 12


def test_a_destination_outside_the_rules_gets_the_corrected_images_too(tmp_path, pacs):
    rules = [{"destinations": ["pacs"]}]
    with (
        Storescp(tmp_path) as other,
        CourierSite(tmp_path, pacs.address(), other.address(name="other"), rules=rules) as site,
    ):
        scan = site.reaches(site.add(), "delivered").id
        site.run("scan", "resend", scan, "--destination", "other")
        site.reaches(scan, "delivered")
        assign(site, scan, *RICHARD)
        site.reaches(scan, "delivered")
        assert sorted(image.PatientID for image in other.datasets()) == ["00123"] * 6 + ["456"] * 6
