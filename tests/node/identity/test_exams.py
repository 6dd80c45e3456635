from dataclasses import replace
from datetime import date, time

import pytest

from adapters.scan import Identity, Protocol, Scanner
from tests.images import PATIENT
from tests.node.courier import Site

OTHER = Identity("456", "Roe^Richard")
FRAME = Protocol(frame_of_reference_uid="1.2.3")


@pytest.fixture
def site(tmp_path, pacs):
    with Site(tmp_path, pacs.address()) as site:
        yield site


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


def test_another_day_order_scanner_registration_or_patient_is_another_study(site):
    rows = [
        settled(site),
        settled(site, replace(PATIENT, study_date=date(2020, 1, 1))),
        settled(site, replace(PATIENT, accession="A1")),
        settled(site, scanner=Scanner(serial="2")),
        settled(site, protocol=Protocol(measurement_id="1_20_30_1")),
        settled(site, protocol=Protocol(measurement_id="1_20_31_2")),
        settled(site, OTHER),
    ]
    assert len({row.study_uid for row in rows}) == 7


def test_a_frame_of_reference_is_shared_only_where_the_coordinates_agree(site):
    moved = replace(FRAME, table_position_mm=(0, 0, 80))
    protocols = [FRAME, replace(FRAME, table_position_mm=(0, 0, 0)), moved, moved, None, None]
    frames = [settled(site, protocol=protocol).frame_uid for protocol in protocols]
    assert [frames.index(frame) for frame in frames] == [0, 0, 2, 2, 4, 5]


def test_two_patients_share_neither_a_study_nor_a_frame(site):
    first = settled(site, replace(PATIENT, study_uid="1.2.9"), protocol=FRAME)
    assert "another patient" in settled(site, replace(OTHER, study_uid="1.2.9")).reason
    second, third = (settled(site, OTHER, protocol=FRAME) for _ in range(2))
    assert first.frame_uid != second.frame_uid == third.frame_uid


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"patient_name": "Roe^Richard"}, "another name"),
        ({"birth_date": date(1981, 1, 1)}, "another birth date"),
        ({"patient_id": ""}, "no patient ID"),
        ({"patient_id": "7", "patient_name": "^"}, "no patient's name"),
        ({"patient_id": "7" * 65}, "cannot carry the patient ID"),
        ({"accession": "7" * 17}, "cannot carry the accession number"),
    ],
)
def test_a_doubtful_identity_is_held_and_nothing_is_written(site, change, words):
    site.add()
    site.add(replace(PATIENT, birth_date=None))
    scan = site.scan(site.add(replace(PATIENT, **change)))
    assert (scan.state, scan.series) == ("held", [])
    assert words in scan.error
    assert "still held" in site.run("scan", "retry", scan.id).err


def test_case_and_trailing_separators_do_not_make_another_name(site):
    assert settled(site).study_uid == settled(site, Identity("00123", "DOE^JANE^^")).study_uid
