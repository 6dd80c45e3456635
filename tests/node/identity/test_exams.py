from dataclasses import replace
from datetime import date, time

import pytest

from adapters.scan import Identity, Protocol, Scanner
from tests.images import PATIENT

OTHER = Identity("456", "Roe^Richard")
FRAME = Protocol(frame_of_reference_uid="1.2.3")


def settled(site, *arguments, **options):
    return site.scan(site.add(*arguments, **options)).identity


def test_an_exam_is_one_study_with_one_start_and_distinct_series_numbers(site, pacs):
    for minute in (10, 20):
        scan = site.add(replace(PATIENT, study_time=time(9, minute)), protocol=FRAME)
    site.reaches(scan, "delivered")
    images = pacs.datasets()
    [(_, frame, start)] = {(i.StudyInstanceUID, i.FrameOfReferenceUID, i.StudyTime) for i in images}
    assert (frame, start) == ("1.2.3", "091000")
    assert sorted({image.SeriesNumber for image in images}) == [1001, 1002, 1003, 1004]


def test_another_day_order_scanner_registration_or_patient_is_another_study(idle):
    rows = [
        settled(idle),
        settled(idle, replace(PATIENT, study_date=date(2020, 1, 1))),
        settled(idle, replace(PATIENT, accession="A1")),
        settled(idle, scanner=Scanner(serial="2")),
        settled(idle, protocol=Protocol(measurement_id="1_20_30_1")),
        settled(idle, protocol=Protocol(measurement_id="1_20_31_2")),
        settled(idle, OTHER),
    ]
    assert len({row.study_uid for row in rows}) == 7


def test_a_frame_of_reference_is_shared_only_where_the_coordinates_agree(idle):
    moved = replace(FRAME, table_position_mm=(0, 0, 80))
    protocols = [FRAME, replace(FRAME, table_position_mm=(0, 0, 0)), moved, moved, None, None]
    frames = [settled(idle, protocol=protocol).frame_uid for protocol in protocols]
    assert [frames.index(frame) for frame in frames] == [0, 0, 2, 2, 4, 5]


def test_two_patients_share_neither_a_study_nor_a_frame(idle):
    first = settled(idle, replace(PATIENT, study_uid="1.2.9"), protocol=FRAME)
    assert "another patient" in settled(idle, replace(OTHER, study_uid="1.2.9")).reason
    second, third = (settled(idle, OTHER, protocol=FRAME) for _ in range(2))
    assert first.frame_uid != second.frame_uid == third.frame_uid


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"patient_name": "Roe^Richard"}, "another name"),
        ({"birth_date": date(1981, 1, 1)}, "another birth date"),
        ({"sex": "M"}, "another sex"),
        ({"patient_name": "Doe"}, "another name"),
        ({"patient_id": "00\u200b123"}, "invisible"),
        ({"patient_id": "００123"}, "look-alike"),
        ({"accession": "A\u00a01"}, "invisible"),
        ({"patient_id": "7", "patient_name": "M\ufffdller^Jan"}, "damaged"),
        ({"patient_id": "7", "patient_name": "Anonymous"}, "stand-in"),
        ({"patient_id": "000000"}, "no patient ID"),
        ({"patient_id": ""}, "no patient ID"),
        ({"patient_id": "7", "patient_name": "^"}, "no patient's name"),
        ({"patient_id": "7" * 65}, "cannot carry the patient ID"),
        ({"accession": "7" * 17}, "cannot carry the accession number"),
    ],
)
def test_a_doubtful_identity_is_held_and_nothing_is_written(idle, change, words):
    idle.add()
    idle.add(replace(PATIENT, birth_date=None, sex=""))
    scan = idle.scan(idle.add(replace(PATIENT, **change)))
    assert (scan.state, scan.series) == ("held", [])
    assert words in scan.error
    assert "still held" in idle.run("scan", "retry", scan.id).err


def test_an_id_in_another_case_is_compared_with_the_known_one(idle):
    idle.add(Identity("ab12", "Doe^Jane"))
    assert "another name" in settled(idle, Identity("AB12", "Roe^Richard")).reason


@pytest.mark.parametrize("spelling", ["MÜLLER^JÜRGEN^^", "MUELLER^JUERGEN"])
def test_another_spelling_makes_neither_another_patient_nor_another_study(idle, spelling):
    first, second = (settled(idle, Identity("7", name)) for name in ("Müller^Jürgen", spelling))
    assert first.study_uid == second.study_uid


def test_an_exam_keeps_its_study_past_midnight(idle):
    before = Protocol(series_date=date(2026, 3, 14), series_time=time(23, 55))
    after = Protocol(series_date=date(2026, 3, 15), series_time=time(0, 5))
    assert settled(idle, protocol=before).study_uid == settled(idle, protocol=after).study_uid


def test_a_long_cyrillic_name_reaches_the_pacs_whole(site, pacs):
    name = "Константинопольский^Александр^Петрович"
    site.reaches(site.add(Identity("7", name)), "delivered")
    assert pacs.datasets()[0].PatientName == name


def test_a_measurement_that_comes_again_under_another_patient_is_held(idle):
    """Somebody has corrected the patient at the console, and exported the raw data once more."""
    measurement = Protocol(measurement_id="45387_20_30_117")
    first = idle.add(protocol=measurement)
    assert first in settled(idle, OTHER, protocol=measurement).reason
    for header in (PATIENT, OTHER):  # Other scanners' ids need not be unique.
        assert settled(idle, header, protocol=Protocol(measurement_id="1")).status == "settled"
