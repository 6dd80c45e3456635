"""The XML header. Unknown elements, any order and missing optional values are all accepted."""

import math
import re
from dataclasses import dataclass

from adapters.mrd.header.elements import NOT_TEXT, Values, parse_xml
from adapters.mrd.header.encoding import EncodingSpace, read_encoding
from adapters.mrd.vendors import Vendor, vendor_of
from adapters.scan import Identity, Protocol, RefusedError, Scanner, Vector

_NAMES_AN_INVERSION = re.compile(
    r"flair|stir|psir|mp2?_?rage|molli|fgatir|dark.?fluid|inversion"
    r"|(?<![a-z])(t?ir|tirm|dir|spcir|mpr|lge)(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Header:
    """All that is read from the XML.

    Attributes:
        diffusion: Each b-value with its unit direction, in the order of `diffusion_counter`.
        dependencies: The measurement id of each earlier scan, by its role in lower case.
        parameters: The user parameters, by name in lower case.
    """

    identity: Identity
    scanner: Scanner
    protocol: Protocol
    encodings: tuple[EncodingSpace, ...]
    echo_times_ms: tuple[float, ...]
    inversion_times_ms: tuple[float, ...]
    flip_angles_deg: tuple[float, ...]
    diffusion: tuple[tuple[float, Vector | None], ...]
    diffusion_counter: str
    coil_names: tuple[str, ...]
    dependencies: dict[str, str]
    parameters: dict[str, str]
    notes: tuple[str, ...]

    @property
    def vendor(self) -> Vendor:
        return vendor_of(self.scanner)

    def number(self, parameter: str) -> float | None:
        """A user parameter, if it is a plain number."""
        text = self.parameters.get(parameter, "")
        return float(text) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", text) else None


def parse_header(xml: bytes) -> Header:
    tree = parse_xml(xml.partition(b"\0")[0])
    root = Values(tree, notes=[])
    if any(NOT_TEXT in text for text in tree.itertext()):
        root.notes.append("the header holds bytes that are not text in its encoding")
    scanner = _scanner(root)
    vendor = vendor_of(scanner)
    return Header(
        identity=_identity(root, vendor),
        scanner=scanner,
        protocol=_protocol(root, vendor),
        encodings=tuple(map(read_encoding, root.each("encoding"))),
        echo_times_ms=tuple(root.numbers("sequenceParameters/TE")),
        inversion_times_ms=_inversion_times(root, vendor),
        flip_angles_deg=_all_plausible(root, "sequenceParameters/flipAngle_deg", 360),
        diffusion=tuple(map(_weighting, root.each("sequenceParameters/diffusion"))),
        diffusion_counter=root.text("sequenceParameters/diffusionDimension").lower(),
        coil_names=tuple(root.texts("acquisitionSystemInformation/coilLabel/coilName")),
        dependencies={
            dependency.text("dependencyType").lower(): dependency.text("measurementID")
            for dependency in root.each("measurementInformation/measurementDependency")
        },
        parameters={
            parameter.text("name").lower(): parameter.text("value")
            for parameter in root.each("userParameters/*")
        },
        notes=tuple(dict.fromkeys(root.notes)),
    )


def _identity(root: Values, vendor: Vendor) -> Identity:
    subject, study = root["subjectInformation"], root["studyInformation"]
    sex = subject.text("patientGender").upper()
    return Identity(
        patient_id=_naming(root, "patientID"),
        patient_name=_naming(root, "patientName"),
        birth_date=subject.day("patientBirthdate"),
        sex=sex[0] if sex in ("M", "F", "O", "MALE", "FEMALE", "OTHER") else "",
        weight_kg=_plausible(subject, "patientWeight_kg", 1000),
        height_m=_plausible(subject, "patientHeight_m", 3),
        accession=_unless(vendor.no_accession, study.text("accessionNumber")),
        study_uid=study.text("studyInstanceUID"),
        study_id=study.text("studyID"),
        study_description=study.text("studyDescription"),
        study_date=study.day("studyDate"),
        study_time=study.clock("studyTime"),
        referring_physician=study.text("referringPhysicianName"),
    )


def _unless(placeholder: str, text: str) -> str:
    return "" if text == placeholder else text


def _naming(root: Values, tag: str) -> str:
    """An anonymous export writes x's, which would file all of its patients as one."""
    text, *others = set(root.texts(f"subjectInformation/{tag}")) or {""}
    if others:
        raise RefusedError(f"the header gives more than one {tag}")
    if re.fullmatch("[xX]{3,}", text):
        root.notes.append(f"the header's {tag} is masked and was left empty")
        return ""
    return text


def _scanner(root: Values) -> Scanner:
    system = root["acquisitionSystemInformation"]
    hertz = _plausible(root["experimentalConditions"], "H1resonanceFrequency_Hz", 2e9)
    return Scanner(
        vendor=system.text("systemVendor"),
        model=system.text("systemModel"),
        serial=system.text("deviceSerialNumber") or system.text("deviceID"),
        station=system.text("stationName"),
        institution=system.text("institutionName"),
        field_strength_t=_plausible(system, "systemFieldStrength_T", 50),
        frequency_mhz=hertz and hertz / 1e6,
    )


def _protocol(root: Values, vendor: Vendor) -> Protocol:
    measurement, sequence = root["measurementInformation"], root["sequenceParameters"]
    table = measurement["relativeTablePosition"]
    x, y, z = (table.number(axis) or 0.0 for axis in "xyz")
    inversion_times = set(_inversion_times(root, vendor))
    return Protocol(
        name=measurement.text("protocolName"),
        description=measurement.text("seriesDescription"),
        measurement_id=_unless(vendor.no_measurement_id, measurement.text("measurementID")),
        sequence_name=measurement.text("sequenceName"),
        sequence_type=sequence.text("sequence_type"),
        series_number=measurement.integer("initialSeriesNumber"),
        series_date=measurement.day("seriesDate"),
        series_time=measurement.clock("seriesTime"),
        body_part=root.text("studyInformation/bodyPartExamined"),
        patient_position=measurement.text("patientPosition"),
        frame_of_reference_uid=measurement.text("frameOfReferenceUID"),
        table_position_mm=(x, y, z) if table else None,
        repetition_time_ms=_plausible(sequence, "TR", 1e7),
        inversion_time_ms=inversion_times.pop() if len(inversion_times) == 1 else None,
        flip_angle_deg=_plausible(sequence, "flipAngle_deg", 360),
        echo_train_length=int(_plausible(root["encoding"], "echoTrainLength", 65535) or 0) or None,
    )


def _weighting(entry: Values) -> tuple[float, Vector | None]:
    """Right to left, anterior to posterior and foot to head are the patient's L, P and S."""
    b_value = entry.number("bvalue")
    if b_value is None or not 0 <= b_value < 1e6:
        raise RefusedError("the header has a diffusion entry without a usable b-value")
    x, y, z = (entry.number(f"gradientDirection/{axis}") or 0 for axis in ("rl", "ap", "fh"))
    length = math.hypot(x, y, z)
    return b_value, (x / length, y / length, z / length) if b_value and length else None


def _inversion_times(root: Values, vendor: Vendor) -> tuple[float, ...]:
    """Where a header may hold an unused one, a second one or the protocol's name must vouch."""
    times = _all_plausible(root, "sequenceParameters/TI", 1e6)
    if vendor.keeps_unused_inversion_time:
        tags = ("protocolName", "sequenceName", "seriesDescription")
        names = " ".join(root.text(f"measurementInformation/{tag}") for tag in tags)
        if not _NAMES_AN_INVERSION.search(names) and len(set(times)) < 2:
            return ()
    return times


def _all_plausible(values: Values, path: str, most: float) -> tuple[float, ...]:
    """A list of positive numbers, less the zeros that pad it."""
    numbers = tuple(filter(None, values.numbers(path)))
    return numbers if all(0 < number <= most for number in numbers) else ()


def _plausible(values: Values, path: str, most: float) -> float | None:
    """A positive number. Converters write 0 for one that they do not know."""
    number = values.number(path)
    if number and not 0 < number <= most:
        values.notes.append(f"the header's {path} is impossible and was left empty")
        return None
    return number or None
