import tracemalloc
from datetime import date, time

import ismrmrd.xsd
import pytest

from adapters.mrd.header import parse_header
from adapters.scan import Identity, Protocol, RefusedError, Scanner
from tests.scans import small_scan


def header(body, declaration=""):
    return f"{declaration}<ismrmrdHeader>{body}</ismrmrdHeader>"


def named(name):
    return f"<subjectInformation><patientName>{name}</patientName></subjectInformation>"


def test_every_real_header_loads(data_dir):
    headers = {p.stem: parse_header(p.read_bytes()) for p in (data_dir / "headers").glob("*.xml")}
    assert len(headers) == 16
    assert all(all(found.encodings[0].encoded.matrix) for found in headers.values())
    assert headers["xingaoyi_m4raw_0p3t"].protocol.measurement_id == "0000000000_FSE01"
    assert headers["xingaoyi_m4raw_0p3t"].identity.study_time == time(16, 54, 18)
    assert headers["osi2_nexus_tse_3d"].scanner.field_strength_t is None
    skyra = headers["siemens_skyra_2016_gadgetron"]
    assert (skyra.dependencies["noise"], len(skyra.coil_names)) == ("45387_0_0_392", 26)
    assert skyra.protocol.inversion_time_ms is None


def test_what_is_written_is_read_back_and_fits_the_schema():
    described = {
        "identity": Identity("007", "山田^<太郎>", date(1970, 1, 2), "F", accession="00123"),
        "scanner": Scanner("Acme", "M1", "0042", "MR2", "Hôpital", 3.0, 123.25),
        "protocol": Protocol("t2", patient_position="FFS", table_position_mm=(0, 0, -5)),
    }
    xml = small_scan(**described).xml
    found = parse_header(xml)
    assert {name: getattr(found, name) for name in described} == described
    assert ismrmrd.xsd.CreateFromDocument(xml).subjectInformation.patientName == "山田^<太郎>"


@pytest.mark.parametrize(
    "xml",
    [
        header(named("Müller"), '<?xml version="1.0" encoding="ascii"?>').encode(),
        header(named("Müller"), "<?xml version='1.0' encoding='ISO-8859-1'?>").encode("latin-1"),
        header(named("Müller"), '\ufeff<?xml version="1.0"?>\r\n').encode(),
        header(named("\r\n  Müller\r\n"), '\n <?xml version="1.0"?>').encode() + b"\0junk",
        header(named("M&#252;l<!-- -->ler")).encode(),
    ],
)
def test_a_name_survives_each_way_of_writing_it(xml):
    assert parse_header(xml).identity.patient_name == "Müller"


def test_a_masked_patient_is_no_patient():
    found = parse_header(small_scan(identity=Identity("x" * 48, "xxxxxxx")).xml)
    assert found.identity == Identity()
    assert len(found.notes) == 2


@pytest.mark.parametrize(
    ("text", "day"),
    [("1970-01-02", date(1970, 1, 2)), ("19700102", date(1970, 1, 2)), ("01/02/1970", None)],
)
def test_a_date_is_never_guessed(text, day):
    body = f"<subjectInformation><patientBirthdate>{text}</patientBirthdate></subjectInformation>"
    found = parse_header(header(body).encode())
    assert found.identity.birth_date == day
    assert len(found.notes) == (day is None)
    assert text not in "".join(found.notes)


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        (header("&a;", '<!DOCTYPE x [<!ENTITY a "b">]>'), "entities"),
        (header("<a>" * 40 + "</a>" * 40), "32 levels"),
        (header("<a/>" * 100_001), "100000 elements"),
        (header("<a " + " ".join(f"a{n}=''" for n in range(100_001)) + "/>"), "attributes"),
        (header("<a>"), "not well-formed"),
        ("", "not well-formed"),
        ("<other/>", "root"),
        (header(named("A") + named("B")), "more than one patientName"),
        (
            header(
                "<encoding><reconSpace><matrixSize><x>2,5</x></matrixSize></reconSpace></encoding>"
            ),
            "reconSpace/matrixSize/x",
        ),
    ],
    ids=lambda value: value[-20:],
)
def test_refusals(xml, cause):
    with pytest.raises(RefusedError, match=cause):
        parse_header(xml.encode())


@pytest.mark.parametrize("element", ["<a{}/>", '<a p:a{}=""/>'])
def test_a_long_namespace_is_not_copied_into_every_name(element):
    body, uri = "".join(map(element.format, range(2000))), "u" * 50_000
    xml = f'<ismrmrdHeader xmlns="{uri}" xmlns:p="{uri}">{body}</ismrmrdHeader>'.encode()
    tracemalloc.start()
    parse_header(xml)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * len(xml)


def test_a_prefix_is_a_namespace_too():
    xml = header(named("Doe")).replace("<", "<m:").replace("<m:/", "</m:")
    xml = xml.replace("Header>", 'Header xmlns:m="u">', 1)
    assert parse_header(xml.encode()).identity.patient_name == "Doe"


@pytest.mark.parametrize("declaration", ["", '<?xml version="1.0" encoding="UTF-8"?>'])
@pytest.mark.parametrize("damage", ["ø", "\x07"])
def test_a_byte_that_is_no_text_is_marked_and_spoils_nothing_else(declaration, damage):
    body = f"<measurementInformation><protocolName>h{damage}yre</protocolName>"
    body += "</measurementInformation>" + named(f"J{damage}rg")
    found = parse_header(header(body, declaration).encode("latin-1"))
    assert (found.protocol.name, found.identity.patient_name) == ("h\ufffdyre", "J\ufffdrg")
    assert "not text" in found.notes[0]


@pytest.mark.parametrize(
    ("vendor", "written", "read"),
    [("GE MEDICAL SYSTEMS", "0", ""), ("GE", "00", "00"), ("Imagen", "0", "0")],
)
def test_ge_writes_accession_number_0_for_none(vendor, written, read):
    xml = small_scan(identity=Identity(accession=written), scanner=Scanner(vendor)).xml
    assert parse_header(xml).identity.accession == read


def test_philips_gives_every_scan_one_measurement_id():
    described = {
        "scanner": Scanner("PHILIPS"),
        "protocol": Protocol(measurement_id="PATIENT_STUDY_"),
    }
    assert not parse_header(small_scan(**described).xml).protocol.measurement_id
