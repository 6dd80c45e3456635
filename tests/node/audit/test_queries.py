import csv
import io
import json
import re
import subprocess
import sys
from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from node.audit.export import as_cell
from node.text import printable
from tests.node.audit.conftest import HOSTILE
from tests.node.running import uids_of


def listed(clinic, *options):
    names = {getattr(clinic, name)["id"]: name for name in ("ai", "plain", "held")}
    output = clinic.run("audit", "list", "--json", *options)
    assert output.status == 0, output.err
    return " ".join(names[scan["id"]] for scan in json.loads(output.out))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "held plain ai"),
        ("--patient 00123", "ai"),
        ("--patient 123", "plain"),
        ("--name åsa,MÜLL", "ai"),
        ("--name %", ""),
        ("--accession A_1", "ai"),
        ("--scanner mr2", "held plain"),
        ("--protocol T2", "ai"),
        ("--state held --state failed", "held"),
        ("--scanner mr2 --state delivered", "plain"),
        ("--model biasrecon", "ai"),
        ("--outliers", ""),
        ("--limit 2", "held plain"),
        ("--limit 2 --page 2", "ai"),
    ],
)
def test_list_filters_and_pages(clinic, options, expected):
    assert listed(clinic, *options.split()) == expected


def test_list_by_study_weights_and_day(clinic):
    assert listed(clinic, "--study", clinic.ai["study_uid"]) == "ai"
    weights = clinic.ai["runs"][0]["reconstructions"][0]["model_sha256"]
    assert listed(clinic, "--model", weights[:8]) == "ai"
    first, last = (scan["received_at"].astimezone().date() for scan in (clinic.ai, clinic.held))
    assert listed(clinic, "--since", first, "--until", last) == "held plain ai"
    assert listed(clinic, "--date", first).endswith("ai")
    assert listed(clinic, "--until", first - timedelta(1)) == ""
    assert listed(clinic, "--since", date.today() + timedelta(1)) == ""
    assert clinic.run("audit", "list", "--date", "01/02/2024").status == 2


def test_the_table_shows_text_as_it_is(clinic):
    output = clinic.run("audit", "list", "--limit", 2)
    assert HOSTILE in output.out and "--page 2" in output.err
    assert printable("a\x1b[2J\nb") == r"a\x1b[2J\nb"


def test_show_takes_a_scan_a_study_a_series_or_an_image(clinic):
    scan = clinic.ai
    keys = scan["id"][-8:], scan["study_uid"], scan["series"][1]["uid"], min(uids_of(scan))
    assert len({clinic.run("audit", "show", key).out for key in (scan["id"], *keys)}) == 1
    shown = json.loads(clinic.run("audit", "show", scan["id"], "--json").out)
    [run] = shown["runs"]
    fit = run["reconstructions"][0]["adaptation"]
    assert fit["delta"] and fit["gamma"] > 0 and run["settings"]["seed"] == 0
    assert [image["status"] for image in shown["series"][0]["deliveries"][0]["images"]] == [0, 0]
    for key in ("nothing", "%", ""):
        unknown = clinic.run("audit", "show", key)
        assert unknown.status == 1 and unknown.err.count("\n") == 1


def test_export_as_csv_has_a_row_for_each_series_and_no_formula(clinic, tmp_path):
    assert clinic.run("audit", "export", "-o", tmp_path / "all.csv").status == 0
    rows = list(csv.DictReader(io.StringIO((tmp_path / "all.csv").read_text("utf-8-sig"))))
    assert [row["method"] for row in rows] == ["sense", "sense", "biasrecon", "sense"]
    assert rows[1]["patient_name"] == "'" + HOSTILE.replace(";", ";'")
    assert (rows[2]["patient_name"], rows[2]["deliveries"]) == ("Müller^Åsa", "pacs: delivered")
    assert rows[2]["series_uids"] == clinic.ai["series"][0]["uid"]


def test_export_as_json_is_exact(clinic):
    [scan] = json.loads(clinic.run("audit", "export", "--format", "json", "--patient", "123").out)
    assert scan["patient_name"] == HOSTILE and uids_of(scan) == uids_of(clinic.plain)
    assert json.loads(clinic.run("audit", "export", "--format", "json", "--patient", "?").out) == []


@settings(derandomize=True)
@given(st.text('=+-@;,\t\r\n "a'))
def test_no_cell_starts_a_formula_whatever_the_separator(text):
    for cell in re.split(r"[;,\t\r\n]", as_cell(text)):
        assert not cell.lstrip(' "').startswith(tuple("=+-@"))
    assert as_cell(text).replace("'", "") == text


def test_the_report_is_one_page_that_loads_nothing(clinic, tmp_path):
    def page(scan):
        assert clinic.run("audit", "report", scan["id"], "-o", tmp_path / "page.html").status == 0
        return (tmp_path / "page.html").read_text()

    text = page(clinic.ai)
    for part in ("AI: BiasRecon", "SENSE", "difference", "sampling mask", "has learned", "To pacs"):
        assert part in text
    assert set(re.findall(r'(?:src|href)="(\w+)', text)) == {"data"}
    assert "<script>alert" not in page(clinic.plain) and "&lt;script&gt;" in page(clinic.plain)


def test_audit_commands_never_load_torch(clinic, tmp_path):
    commands = [["list"], ["show", clinic.ai["id"]], ["export"], ["verify"], ["drift"]]
    commands.append(["report", clinic.ai["id"]])
    script = f"""
import sys
from node.cli import main
for command in {commands}:
    try:
        main(["audit", *command, "--config", {str(clinic.config)!r}])
    except SystemExit as ending:
        assert not ending.code
assert not {{"torch", "sigpy", "alembic"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
