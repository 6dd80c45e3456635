import io
import json
from dataclasses import replace
from datetime import date, time

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.pixels import apply_rescale

from adapters.dicom import text
from adapters.dicom.attributes import PRIVATE_CREATOR, PRIVATE_GROUP
from adapters.dicom.images import load_all
from adapters.dicom.names import check_template, series_name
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
DYNAMIC = {
    "protocol": Protocol("dce", series_date=date(2026, 3, 14), start_time=time(23, 59, 45)),
    "frames": [Frame(AXIAL, repetition=n, elapsed_s=10.0 * n) for n in range(3)],
}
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
                coil="HeadNeck_20",
                pixel_bandwidth_hz=260,
                acquisition_matrix=(12, 10),
                acceleration=(2, 1),
            ),
        },
    ),
    "paired part": (PATIENT, {"protocol": Protocol(body_part="KNEE", sequence_type="Flash")}),
    "unused inversion time": (PATIENT, {"protocol": Protocol(inversion_time_ms=0)}),
    "cine": (PATIENT, {"frames": [Frame(AXIAL, trigger_time_ms=t) for t in (0, 40.5, 81)]}),
    "dynamic": (PATIENT, DYNAMIC),
    "phase": (PATIENT, {"kind": "phase", "unit": "rad"}),
    "velocity": (PATIENT, {"kind": "velocity", "unit": "cm/s"}),
    "diffusion": (
        PATIENT,
        {"frames": [Frame(AXIAL, b_value=b, diffusion_direction=(1, 0, 0)) for b in (900, 0, 50)]},
    ),
    "ADC": (PATIENT, {"kind": "adc", "unit": "10^-6 mm^2/s"}),
    "poor fit": (PATIENT, {"frames": [Frame(AXIAL, chi_square=x) for x in (7.2, 1.1, None)]}),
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
        assert image.SeriesDescription == "t2_tra AI BiasRecon (research)"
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
    assert (image.SeriesDescription, image.SeriesNumber) == ("t2_tra SENSE", 1002)
    assert "AI_RECON" not in image.ImageType


def test_a_long_protocol_name_never_pushes_out_the_labels():
    images = make_images(protocol=Protocol("x" * 99), label="echo 2", has_orientation=False)
    assert images.facts.description == "x" * 18 + " AI BiasRecon (research) NO ORIENTATION echo 2"


def test_a_template_names_the_series_and_a_protocol_name_stays_text():
    name = series_name("MRI {method}: {protocol} {label}", "t1 {label}", "SENSE", "")
    assert name == "MRI SENSE: t1 {label}"


@pytest.mark.parametrize(
    "template",
    ["{protocol}", "{method} {patient}", "{method!r}", "{method}" * 2, "x" * 40 + "{method}"],
)
def test_a_template_that_could_hide_the_method_is_refused(template):
    with pytest.raises(ValueError, match=r"fields|needs"):
        check_template(template)


@pytest.mark.parametrize("unit", [1e-30, 1.0, 1e30])
def test_one_scale_serves_the_whole_series(tmp_path, unit):
    magnitudes = np.float32([1, 0.25, 0])[:, None, None] * np.full((4, 4), unit, np.float32)
    images = make_images(magnitudes=magnitudes)
    assert [image.pixel_array[0, 0] for image in read(tmp_path, images=images)] == [4000, 1000, 0]
    np.testing.assert_allclose(images.magnitudes, magnitudes, rtol=1e-3)


@pytest.mark.parametrize(("gain", "peak"), [(0.1, 400), (8, 32000), (9, 4000), (1e-4, 4000)])
def test_a_later_echo_keeps_the_first_ones_scale_if_it_fits(gain, peak):
    first = make_images()
    later = make_images(magnitudes=first.magnitudes * gain, scale=first.facts.scale)
    assert later.pixels.max() == peak


def test_the_window_fits_a_small_object_despite_a_hot_pixel():
    magnitudes = np.zeros((1, 400, 400), np.float32)
    magnitudes[0, :20, :20], magnitudes[0, 99, 99] = 1, 20
    centre, width = make_images(magnitudes=magnitudes).facts.window
    assert (centre, width) == (100, 200)


def test_the_window_shows_tissue_far_from_the_coils():
    magnitudes = np.full((1, 100, 100), 0.2, np.float32)
    magnitudes[0, :4] = 1
    images = make_images(magnitudes=magnitudes)
    assert images.pixels[0, 50, 50] / images.facts.window[1] == pytest.approx(0.4, abs=0.01)


@pytest.mark.parametrize(
    ("kind", "values", "step"),
    [
        ("phase", [-3.1415, 0, 1.234], 1e-3),
        ("velocity", [-151.27, 0, 80], 1e-2),
        ("adc", [0, 812, 3005], 1),
    ],
)
def test_a_series_with_a_unit_states_its_scale(tmp_path, kind, values, step):
    images = make_images(magnitudes=np.float32([[values]]), kind=kind, unit="u", scale=5.0)
    [image] = read(tmp_path, images=images.on_scale(7.0))
    np.testing.assert_allclose(
        apply_rescale(image.pixel_array, image), [values], atol=step / 2 + 1e-6
    )
    assert image.RescaleType == "u"


def test_each_repetition_has_its_time_and_position(tmp_path):
    files = read(tmp_path, images=make_images(**DYNAMIC))
    moments = [(file.AcquisitionDate[-2:], file.AcquisitionTime[:6]) for file in files]
    assert moments == [("14", "235945"), ("14", "235955"), ("15", "000005")]
    assert [file.TemporalPositionIdentifier for file in files] == [1, 2, 3]
    assert (files[0].NumberOfTemporalPositions, files[0].TemporalResolution) == (3, 10000)
    assert files[2].ContentTime == files[2].AcquisitionTime


def test_a_de_identified_image_has_no_date_or_time_of_day(tmp_path):
    for file in read(tmp_path, FULL, make_images(**DYNAMIC), pseudonym_key=b"k"):
        assert not [element for element in file if element.VR in ("DA", "TM") and element.value]
        assert file.TemporalResolution == 10000


def test_only_the_image_that_fits_poorly_says_so(tmp_path):
    files = read(tmp_path, images=make_images(**CASES["poor fit"][1]))
    assert ["POOR_FIT" in file.ImageType for file in files] == [True, False, False]
    assert files[0].ImageComments.startswith("POOR FIT") and "7.2" in files[0].ImageComments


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
