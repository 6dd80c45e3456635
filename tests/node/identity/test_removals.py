import warnings
from dataclasses import replace

import pytest

from adapters.pacs.embedded import EmbeddedPacs
from node.actions.removals import open_removals
from tests.images import PATIENT
from tests.node.courier import CourierSite
from tests.peers import HOST, Orthanc, Storescp, dciodvfy_errors

RICHARD = "--patient-id", "456", "--patient-name", "Roe^Richard"
WRONG = replace(PATIENT, issuer="HOSP", accession="A1", study_uid="1.2.9")


def corrected(site, identity=WRONG):
    scan = site.reaches(site.add(identity), "delivered").id
    site.run("scan", "assign", scan, *RICHARD)
    return site.reaches(scan, "delivered").id


def tasks(site):
    with site.database.read() as session:
        return open_removals(session)


def notes_in(pacs):
    return [dataset for dataset in pacs.datasets() if dataset.Modality == "KO"]


def test_wrong_images_are_an_open_task_until_a_person_confirms(tmp_path, pacs, database_url):
    with CourierSite(tmp_path, pacs.address(), database=database_url) as site:
        scan = corrected(site)
        for old in ("--patient", "00123"), ("--accession", "A1"), ("--name", "jane doe"):
            assert scan in site.run("audit", "list", *old).out
        assert site.run("status").out.count(f"{scan}  ") == 2
        listed = site.run("scan", "removals").out
        assert listed.count("in study 1.2.9") == listed.count("Doe^Jane, ID 00123") == 2
        assert notes_in(pacs) == []

        right_study = site.scan(scan).study_uid
        assert site.run("scan", "confirm-removal", right_study).status == 1
        assert site.run("scan", "confirm-removal", "1.2.9", "--by", "Ann").status == 0
        assert [event.actor[:3] for event in site.events("removal confirmed")] == ["Ann"] * 2
        assert "Nothing" in site.run("scan", "removals").out
        assert "remove" not in site.run("status").out.lower()
        assert scan in site.run("audit", "list", "--patient", "00123").out


def test_removal_from_one_destination_leaves_the_others_task_open(tmp_path, pacs):
    with (
        Storescp(tmp_path) as other,
        CourierSite(tmp_path, pacs.address(), other.address(name="b")) as site,
    ):
        scan = corrected(site)
        assert "b and pacs" in site.run("scan", "confirm-removal", scan).err
        site.run("scan", "confirm-removal", scan, "--destination", "pacs")
        assert [task.destination for task in tasks(site)] == ["b", "b"]


def test_a_study_that_the_pacs_holds_under_the_wrong_patient_cannot_be_joined(tmp_path, pacs):
    with CourierSite(tmp_path, pacs.address()) as site:
        refused = site.run("scan", "assign", corrected(site), *RICHARD, "--study-uid", "1.2.9")
        assert "another patient" in refused.err


def test_a_rejection_note_names_each_wrong_image_in_its_study(tmp_path, pacs, caplog):
    with (
        CourierSite(tmp_path, pacs.address(rejection_notes=True)) as site,
        warnings.catch_warnings(record=True) as warned,
    ):
        corrected(site, replace(WRONG, patient_name="Ève Doe"))
        site.until(lambda: all(task.note_sent_at for task in tasks(site)))
        assert "rejection note" in site.run("scan", "removals").out
    assert "Doe" not in caplog.text + str([str(warning.message) for warning in warned])

    notes = notes_in(pacs)
    wrong = [one for one in pacs.datasets() if (one.PatientID, one.Modality) == ("00123", "MR")]
    rejected = {
        (series.SeriesInstanceUID, image.ReferencedSOPInstanceUID)
        for note in notes
        for series in note.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
        for image in series.ReferencedSOPSequence
    }
    assert rejected == {(image.SeriesInstanceUID, image.SOPInstanceUID) for image in wrong}
    assert (len(notes), len(wrong), len(pacs.json("/studies"))) == (2, 6, 2)
    for note in notes:
        assert note.ConceptNameCodeSequence[0].CodeValue == "113037"
        for key in ("PatientName", "IssuerOfPatientID", "StudyInstanceUID", "AccessionNumber"):
            assert note[key].value == wrong[0][key].value
        assert "Roe" not in str(note)
    notes[0].save_as(tmp_path / "note.dcm")
    assert dciodvfy_errors(tmp_path / "note.dcm", "KeyObjectSelectionDocument") == []


def test_a_research_copys_note_goes_by_stow_and_names_nobody(tmp_path):
    with Orthanc(tmp_path, dicomweb=True) as pacs:
        entry = {"url": f"{pacs.url}/dicom-web", "deidentified": True, "rejection_notes": True}
        with CourierSite(tmp_path, entry) as site:
            corrected(site)
            site.until(lambda: all(task.note_sent_at for task in tasks(site)))
        notes = notes_in(pacs)
        assert (len(notes), len(pacs.json("/studies"))) == (2, 2)
    assert not any(word in str(notes[0]) for word in ("Doe", "'00123'", "'A1'", "HOSP", "1.2.9"))


@pytest.mark.parametrize("fault", ["the PACS takes no notes", "the files are gone"])
def test_a_note_that_cannot_go_says_why_and_delays_no_image(tmp_path, fault):
    with EmbeddedPacs(tmp_path) as pacs:
        address = {"host": HOST, "port": pacs.port, "ae_title": pacs.ae_title}
        with CourierSite(tmp_path, address | {"rejection_notes": True}) as site:
            scan = site.reaches(site.add(), "delivered").id
            if fault == "the files are gone":
                for file in list((tmp_path / "data").rglob("*.dcm")):
                    file.unlink()
            site.run("scan", "assign", scan, *RICHARD)
            site.reaches(scan, "delivered")
            site.until(lambda: all(task.note_error for task in tasks(site)))
            assert site.run("scan", "removals").out.count("note waits") == 2
