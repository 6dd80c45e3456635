import io
import json
from dataclasses import replace
from datetime import date, time

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.dicom import text
from adapters.dicom.attributes import PRIVATE_CREATOR, PRIVATE_GROUP
from adapters.dicom.images import load_all
from adapters.dicom.series import write_series
from adapters.scan import Identity, Protocol, RefusedError, Scanner
from recon_core.types import Frame
from tests.images import AXIAL, PATIENT, make_images
from tests.peers import dciodvfy_errors

SCANNER = Scanner("Siemens", "Prisma", "45387", "MRC45387", "Charité Berlin", 2.89362, 123.25)
FULL = replace(
    PATIENT,
    issuer="HOSP",
    accession="0042",
    study_uid="1.2.3.4",
    study_id="7",
    study_description="Kopf",
    study_date=date(2026, 3, 14),
    study_time=time(9, 26, 53),
    referring_physician="Who^Dr",
    weight_kg=61.5,
    height_m=1.7,
)
HOSTILE = "ü\\\n\x00" * 40
CASES = {
    "nothing known": (Identity(), {"protocol": Protocol()}),
    "all known": (
        FULL,
        {
            "scanner": SCANNER,
            "protocol": Protocol(
                "t2_tirm",
                sequence_type="TurboSpinEcho",
                series_date=date(2026, 3, 14),
                series_time=time(9, 30),
                body_part="brain",
                patient_position="HFS",
                repetition_time_ms=9000,
                inversion_time_ms=2500,
                flip_angle_deg=150,
                echo_train_length=16,
            ),
        },
    ),
    "paired part": (PATIENT, {"protocol": Protocol(body_part="KNEE", sequence_type="Flash")}),
    "unused inversion time": (PATIENT, {"protocol": Protocol(inversion_time_ms=0)}),
    "cine": (PATIENT, {"frames": [Frame(AXIAL, trigger_time_ms=t) for t in (0, 40.5, 81)]}),
    "no orientation": (PATIENT, {"has_orientation": False, "method": "sense"}),
    "empty images": (PATIENT, {"magnitudes": np.zeros((1, 5, 7), np.float32)}),
    "220 mm over 300": (PATIENT, {"frames": [Frame(replace(AXIAL, spacing=(220 / 300,) * 2))] * 3}),
    "impossible numbers": (
        replace(PATIENT, weight_kg=float("nan"), height_m=0),
        {
            "protocol": Protocol(repetition_time_ms=float("inf"), echo_train_length=2**40),
            "frames": [Frame(replace(AXIAL, thickness=0), echo_time_ms=float("nan"))] * 3,
        },
    ),
    "unfit descriptions": (
        replace(PATIENT, sex="U", study_description=HOSTILE, referring_physician=HOSTILE),
        {
            "scanner": Scanner(*[HOSTILE] * 5),
            "protocol": Protocol(*[HOSTILE] * 5, body_part=HOSTILE, patient_position="upright"),
            "label": "echo 2",
        },
    ),
}


def read(folder, identity=PATIENT, images=None, **options):
    written = write_series(images or make_images(), identity, folder, **{"source": "a"} | options)
    return [pydicom.dcmread(folder / file.name) for file in written.files]


@pytest.mark.parametrize("key", [None, b"k" * 32], ids=["clinical", "de-identified"])
@pytest.mark.parametrize("case", CASES)
def test_the_validator_finds_no_error(tmp_path, case, key):
    identity, options = CASES[case]
    read(tmp_path, identity, make_images(**options), pseudonym_key=key)
    assert dciodvfy_errors(tmp_path / "0001.dcm") == []


def test_the_bytes_are_those_that_pydicom_would_write(tmp_path):
    image = read(tmp_path, FULL, make_images(**CASES["all known"][1]))[0]
    for element in image.iterall():
        assert element.VR != "UN"
    again = io.BytesIO()
    image.save_as(again, enforce_file_format=True)
    assert again.getvalue() == (tmp_path / "0001.dcm").read_bytes()


def test_the_label_and_the_provenance_are_in_each_file(tmp_path):
    for image in read(tmp_path, images=make_images(scanner=SCANNER)):
        assert image.SeriesDescription == "AI BiasRecon (research) t2_tra"
        assert image.ImageType[3] == "AI_RECON"
        assert "Not a cleared medical device" in image.ImageComments
        assert "ab" * 32 in image.DerivationDescription
        node, scanner = image.ContributingEquipmentSequence
        assert node.ContributionDescription.startswith("AI reconstruction")
        assert scanner.DeviceSerialNumber == "45387"
        facts = json.loads(image.private_block(PRIVATE_GROUP, PRIVATE_CREATOR)[1].value)
        assert (facts["seed"], facts["delta"], facts["gamma"]) == (7, [1.0, 1.1], 0.5)


def test_the_conventional_series_claims_no_ai(tmp_path):
    image = read(tmp_path, images=make_images(method="sense"))[0]
    assert (image.SeriesDescription, image.SeriesNumber) == ("SENSE t2_tra", 1002)
    assert "AI_RECON" not in image.ImageType


def test_a_long_protocol_name_never_pushes_out_the_labels():
    images = make_images(protocol=Protocol("x" * 99), label="echo 2", has_orientation=False)
    assert images.facts.description.startswith("AI BiasRecon (research) NO ORIENTATION x")
    assert images.facts.description.endswith("x echo 2")


@pytest.mark.parametrize("unit", [1e-30, 1.0, 1e30])
def test_one_scale_serves_the_whole_series(tmp_path, unit):
    magnitudes = np.float32([1, 0.25, 0])[:, None, None] * np.full((4, 4), unit, np.float32)
    images = make_images(magnitudes=magnitudes)
    assert [image.pixel_array[0, 0] for image in read(tmp_path, images=images)] == [12000, 3000, 0]
    np.testing.assert_allclose(images.magnitudes, magnitudes, rtol=1e-3)


@pytest.mark.parametrize(("gain", "peak"), [(0.1, 1200), (2, 24000), (3, 12000), (1e-4, 12000)])
def test_a_later_echo_keeps_the_first_ones_scale_if_it_fits(gain, peak):
    first = make_images()
    later = make_images(magnitudes=first.magnitudes * gain, scale=first.facts.scale)
    assert later.pixels.max() == peak


def test_the_window_fits_a_small_object_despite_a_hot_pixel():
    magnitudes = np.zeros((1, 400, 400), np.float32)
    magnitudes[0, :20, :20], magnitudes[0, 99, 99] = 1, 20
    centre, width = make_images(magnitudes=magnitudes).facts.window
    assert (centre, width) == (300, 600)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_pixels_that_are_no_numbers_are_refused(value):
    with pytest.raises(RefusedError, match="NaN"):
        make_images(magnitudes=np.float32([[[1, value]]]))


@pytest.mark.parametrize(
    "name", ["Müller^Jörg", "Yamada^Tarou=山田^太郎", "قباني^لنزار", "O'Neil^𠮷"]
)
def test_names_in_any_script_survive(tmp_path, name):
    assert read(tmp_path, replace(PATIENT, patient_name=name))[0].PatientName == name


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("patient_id", "1" * 65),
        ("patient_id", "12\\34"),
        ("patient_id", "12\n34"),
        ("patient_name", "ü" * 65),
        ("patient_name", "a^b^c^d^e^f"),
        ("accession", "1" * 17),
        ("study_id", "1" * 17),
        ("study_uid", "1.02.3"),
    ],
)
def test_an_identifier_is_never_shortened_or_changed(tmp_path, field, value):
    with pytest.raises(RefusedError, match="cannot carry") as refusal:
        read(tmp_path, replace(PATIENT, **{field: value}))
    assert value not in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_a_uid_names_one_content(tmp_path):
    def uid(*arguments, **options):
        return read(tmp_path, *arguments, **options)[0].SOPInstanceUID

    assert uid() == uid()
    others = [
        uid(images=make_images(seed=1)),
        uid(images=make_images(frames=[Frame(AXIAL)] * 3)),
        uid(replace(PATIENT, patient_name="Doe^Joan")),
        uid(source="b"),
        uid(number=5),
        uid(pseudonym_key=b"k"),
    ]
    assert len({uid(), *others}) == 7


def test_saved_images_give_the_same_files(tmp_path):
    images = make_images(**CASES["all known"][1])
    images.save(tmp_path / "saved")
    [loaded] = load_all(tmp_path / "saved")
    written = (write_series(one, FULL, tmp_path, source="a") for one in (images, loaded))
    assert next(written) == next(written)


@settings(derandomize=True, deadline=None)
@given(st.floats(allow_nan=False, allow_infinity=False, width=32))
def test_every_decimal_string_fits(value):
    assert len(text.decimal(value)) <= 16
    assert float(text.decimal(value)) == pytest.approx(value, rel=1e-7)


@settings(derandomize=True, deadline=None)
@given(st.text())
def test_fitted_text_is_one_value_within_its_limit(value):
    fitted = text.fit(value, 16)
    assert len(fitted.encode()) <= 16
    assert not set(fitted) & set("\\\0\n\r\x1b")


def test_an_identifiers_limit_counts_characters(tmp_path):
    name, accession = "Константинопольский^Александр^Петрович", "Я" * 16
    identity = replace(PATIENT, patient_name=name, accession=accession)
    write_series(make_images(), identity, tmp_path, source="scan")
    image = pydicom.dcmread(tmp_path / "0001.dcm")
    assert (image.PatientName, image.AccessionNumber) == (name, accession)
