from dataclasses import asdict
from datetime import date, time

from adapters.dicom import text
from adapters.scan import Identity, Protocol, Scanner
from tests.node.courier import CourierSite
from tests.peers import Storescp

IDENTITY = Identity(
    patient_id="MRN-8841207",
    patient_name="Żółć^Agnieszka",
    birth_date=date(1961, 11, 23),
    issuer="St Elsewhere",
    accession="ACC-55019",
    study_uid="1.2.826.0.1.99881.17",
    study_id="RP-77310",
    study_description="Follow-up for Mrs Z",
    study_date=date(2026, 3, 14),
    study_time=time(9, 26, 53),
    referring_physician="Watson^John",
    weight_kg=61.375,
    height_m=1.6875,
)
SCANNER = Scanner("", "Prototype Nine", "SN-45387", "MRC-WEST", "Elsewhere Clinic", 3, 123.254917)
PROTOCOL = Protocol(
    name="t2 Agnieszka",
    description="second try Mrs Z",
    measurement_id="45387_991_992_393",
    sequence_name="seq-by-watson",
    sequence_type="typed by Holmes",
    series_date=date(2026, 3, 15),
    series_time=time(10, 11, 12),
    body_part="ZOLC",
    patient_position="AGNIESZKA",
    frame_of_reference_uid="1.3.12.2.1107.5.2.45387.1",
)


def identifying_values():
    values = [*asdict(IDENTITY).values(), *asdict(SCANNER).values(), *asdict(PROTOCOL).values()]
    for value in filter(None, values):
        if isinstance(value, date | time):
            yield (text.day if isinstance(value, date) else text.clock)(value)
        if value != SCANNER.field_strength_t:
            yield from str(value).split("^")


def test_no_identifying_value_is_in_the_bytes(tmp_path):
    with (
        Storescp(tmp_path) as pacs,
        Storescp(tmp_path) as lab,
        CourierSite(tmp_path, pacs.address(), lab.address(name="lab", deidentified=True)) as site,
    ):
        scan = site.reaches(site.add(IDENTITY, scanner=SCANNER, protocol=PROTOCOL), "delivered")
    clinical, research = (b"".join(f.read_bytes() for f in p.output.iterdir()) for p in (pacs, lab))
    uids = [i[k].value for i in pacs.datasets() for k in ("SOPInstanceUID", "SeriesInstanceUID")]
    # A short run of digits can turn up inside a UID by chance.
    for image in lab.datasets():
        for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"):
            if image[keyword].value not in (*uids, IDENTITY.study_uid):
                research = research.replace(image[keyword].value.encode(), b"")
    values = [value.encode() for value in (*identifying_values(), *uids, scan.id)]
    assert sum(value in clinical for value in values) > 30
    assert [value for value in values if value in research] == []
    assert sorted(i.PixelData for i in lab.datasets()) == sorted(
        i.PixelData for i in pacs.datasets()
    )
    assert {image.PatientIdentityRemoved for image in lab.datasets()} == {"YES"}


def test_a_pseudonym_lasts_and_differs_between_patients_and_destinations(tmp_path):
    with Storescp(tmp_path) as one, Storescp(tmp_path) as two:
        labs = one.address(deidentified=True), two.address(name="two", deidentified=True)
        for identity in (IDENTITY, IDENTITY, Identity("2", "Roe^Richard")):
            with CourierSite(tmp_path, *labs) as site:
                site.reaches(site.add(identity), "delivered")
    first, second = ({(i.PatientID, i.StudyInstanceUID) for i in p.datasets()} for p in (one, two))
    assert len(first) == len(second) == 2
    assert len({value for pair in first | second for value in pair}) == 8


def test_queued_clinical_files_never_reach_a_destination_that_became_de_identified(tmp_path):
    lab = Storescp(tmp_path)
    with CourierSite(tmp_path, lab.address()) as site:
        scan = site.add(IDENTITY)
        site.until(site.deliveries)
    with lab, CourierSite(tmp_path, lab.address(deidentified=True)) as site:
        site.until(lambda: [row.state for row in site.deliveries()] == ["held", "held"])
        site.run("scan", "retry", scan)
        site.reaches(scan, "delivered")
        assert [image.PatientIdentityRemoved for image in lab.datasets()] == ["YES"] * 6
