import json
from dataclasses import replace

import pytest

from adapters.scan import Identity, Protocol, Scanner
from node.records.tables import Scan
from tests.images import PATIENT
from tests.node.courier import CourierSite
from tests.peers import Storescp

JANE = "--patient-id", "00123", "--patient-name", "Doe^Jane"
RICHARD = "--patient-id", "456", "--patient-name", "Roe^Richard"


def session_of(frame, registration="1_20_30", counter=1):
    return Protocol(frame_of_reference_uid=frame, measurement_id=f"{registration}_{counter}")


def test_typed_details_release_a_scan_and_are_audited(site, pacs):
    scan = site.add(Identity())
    details = "--birth-date", "1980-02-29", "--sex", "f", "--accession", "0042", "--by", "Ann"
    assert site.run("scan", "assign", scan, *JANE, *details).status == 0
    site.reaches(scan, "delivered")
    image = pacs.datasets()[0]
    assert (image.PatientID, image.PatientSex, image.AccessionNumber) == ("00123", "F", "0042")
    [event] = site.events("identified")
    assert event.actor.startswith("Ann")
    assert json.loads(event.data)["birth_date"] == "1980-02-29"


def test_one_assignment_covers_the_exam_and_no_other_scan(site, pacs):
    exam = [site.add(Identity(), protocol=session_of("1.2.3", counter=n)) for n in (1, 2)]
    strangers = [
        site.add(Identity(), protocol=session_of("1.2.4")),
        site.add(Identity(), protocol=session_of("1.2.3", "1_21_31")),
        site.add(Identity(patient_name="Roe"), protocol=session_of("1.2.3")),
        site.add(Identity(), protocol=session_of("1.2.3"), scanner=Scanner(serial="2")),
    ]
    assert exam[1] in site.run("scan", "assign", exam[0]).out
    site.run("scan", "assign", exam[0], *JANE, "--exam")
    assert len({site.reaches(scan, "delivered").study_uid for scan in exam}) == 1
    assert {site.scan(scan).state for scan in strangers} == {"held"}
    assert {image.FrameOfReferenceUID for image in pacs.datasets()} == {"1.2.3"}


def test_scans_that_nothing_links_are_never_one_exam(idle):
    first, second = idle.add(Identity()), idle.add(Identity())
    idle.run("scan", "assign", first, *JANE, "--exam")
    assert idle.scan(second).state == "held"


def test_a_correction_issues_new_uids_and_says_what_to_remove(site, pacs):
    wrong = replace(PATIENT, accession="A1", study_uid="1.2.9")
    scan = site.reaches(site.add(wrong, protocol=session_of("1.2.3")), "delivered").id
    old = pacs.datasets()
    said = site.run("scan", "assign", scan, *RICHARD).out
    site.reaches(scan, "delivered")

    new = [image for image in pacs.datasets() if image.PatientID == "456"]
    assert sorted(i.PixelData for i in new) == sorted(i.PixelData for i in old)
    assert {(image.AccessionNumber, image.PatientBirthDate) for image in new} == {("", "")}
    for key in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert not {image[key].value for image in old} & {image[key].value for image in new}
    for image in old:
        assert f"from pacs: series {image.SeriesInstanceUID} in study 1.2.9" in said
    assert len(json.loads(site.events("withdrawn")[0].data)["remove"]) == 2

    site.run("scan", "assign", scan, *RICHARD)
    assert len(site.events("withdrawn")) == 1
    assert len(site.scan(scan).series) == 4


def test_a_correction_stops_the_wrong_files_that_still_wait(tmp_path, database_url):
    pacs = Storescp(tmp_path)
    with CourierSite(tmp_path, pacs.address(), database=database_url) as site:
        scan = site.add()
        site.until(site.deliveries)
        site.run("scan", "assign", scan, *RICHARD)
        with pacs:
            site.reaches(scan, "delivered")
            assert [image.PatientID for image in pacs.datasets()] == ["456"] * 6


def test_a_known_id_with_a_new_name_needs_an_override_once(site):
    site.add()
    married = replace(PATIENT, patient_name="Roe^Jane")
    command = "scan", "assign", site.add(married), "--patient-id", "00123", "--name", "Roe^Jane"
    assert "--override" in site.run(*command).err
    assert site.run(*command, "--override").status == 0
    site.reaches(site.add(married), "delivered")


def test_a_patient_does_not_lift_the_hold_on_an_unknown_orientation(idle):
    scan = idle.add(Identity())
    with idle.database.write() as session:
        session.get(Scan, scan).has_orientation = False
    assert "is held" in idle.run("scan", "assign", scan, *JANE).out
    assert idle.scan(scan).series == []


def test_an_unfit_identifier_can_be_replaced(site):
    scan = site.add(replace(PATIENT, accession="7" * 17))
    assert "cannot carry the accession" in site.run("scan", "assign", scan, *JANE).err
    site.run("scan", "assign", scan, *JANE, "--accession", "77")
    assert site.reaches(scan, "delivered").accession == "77"


@pytest.mark.parametrize(
    ("options", "status"),
    [
        (("--patient-id", "1"), 2),
        (("--patient-id", " ", "--name", "Doe"), 2),
        ((*JANE, "--order", "A1"), 2),
        ((*JANE, "--birth-date", "01/02/1980"), 2),
        ((*JANE, "--birth-date", "2980-01-02"), 2),
        (("--patient-id", "1\\2", "--name", "Doe"), 1),
        ((*JANE, "--study-uid", "abc"), 1),
        (("--order", "A1"), 1),
        (("--patient-id", "1\u200b2", "--name", "Doe"), 1),
        (("--patient-id", "12", "--name", "Anonymous"), 1),
    ],
)
def test_a_faulty_assignment_changes_nothing(idle, options, status):
    scan = idle.add(Identity())
    assert idle.run("scan", "assign", scan, *options).status == status
    assert idle.scan(scan).identity.status == "held"


@pytest.mark.parametrize(
    "slip",
    [
        ("--order", "A2"),
        ("--patient-id", "456", "--patient-name", "Doe^Jane"),
        ("--patient-id", "456", "--patient-name", "Roe^Jane"),
    ],
)
def test_a_slip_that_finds_a_stranger_on_the_worklist_needs_an_override(tmp_path, pacs, slip):
    pacs.add_order(PatientID="456", PatientName="Roe^Richard", AccessionNumber="A2")
    with CourierSite(tmp_path, pacs.address(), worklist=pacs.address()) as site:
        scan = site.reaches(site.add(Identity(patient_name="Doe^Jane")), "held").id
        refused = site.run("scan", "assign", scan, *slip)
        assert refused.status == 1 and "Roe^Richard" in refused.err
        assert site.scan(scan).identity.status == "held"
        assert site.run("scan", "assign", scan, *slip, "--override").status == 0
        assert site.reaches(scan, "delivered").patient_id == "456"


def test_a_typed_accession_number_finds_its_study_or_its_real_owner(tmp_path, pacs):
    own = pacs.add_order(PatientID="00123", PatientName="Doe^Jane", AccessionNumber="A1")
    pacs.add_order(PatientID="456", PatientName="Roe^Richard", AccessionNumber="A2")
    with CourierSite(tmp_path, pacs.address(), worklist=pacs.address()) as site:
        scan = site.add(Identity())
        assert "Roe^Richard" in site.run("scan", "assign", scan, *JANE, "--accession", "A2").err
        site.run("scan", "assign", scan, *JANE, "--accession", "A1")
        assert site.reaches(scan, "delivered").study_uid == own.StudyInstanceUID


def test_another_persons_birth_date_and_order_do_not_pass_to_the_typed_patient(site, pacs):
    scan = site.add(replace(PATIENT, accession="A1"))
    site.run("scan", "assign", scan, "--patient-id", "00123", "--name", "Roe^Richard")
    given = site.scan(scan).identity.identity
    assert (given["birth_date"], given["sex"], given["accession"]) == (None, "", "")


def test_a_slip_in_the_id_of_a_patient_on_the_days_list_needs_an_override(tmp_path, pacs):
    pacs.add_order(PatientID="00123", PatientName="Doe^Jane")
    with CourierSite(tmp_path, pacs.address(), worklist=pacs.address()) as site:
        slip = "scan", "assign", site.add(Identity()), "--patient-id", "123", "--name", "DOE^JANE"
        assert "ID 00123" in site.run(*slip).err
        assert site.run(*slip, "--override").status == 0
