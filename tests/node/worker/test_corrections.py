"""Shading and distortion, from a scanner's entry to the PACS and the audit."""

import numpy as np
import pydicom
import pytest

from node.pipeline import open_scan, reconstruct_scan
from node.settings.intake import ScannerEntry
from recon_core.types import Options
from tests.adapters.mrd.prescans import CENTRE, prescan, slices
from tests.gradients import GRADIENT_FILE
from tests.node.running import Site, eventually
from tests.peers import dciodvfy_errors

AXIAL = [np.vstack([CENTRE, np.eye(3)])]
SCANNER = {"vendor": "Siemens", "orientation_verified": True}
TABLE = b"<relativeTablePosition><x>0</x><y>0</y><z>40</z></relativeTablePosition><protocolName>"


def only_image(pacs):
    [path] = pacs.folder.glob("*/*.dcm")
    return pydicom.dcmread(path)


def unevenness(image):
    """Within 70 mm of the ball's centre."""
    values = image.pixel_array[np.hypot(*np.mgrid[-32:32, -32:32]) < 70 / 4].astype(float)
    return np.ptp(values) / (values.max() + values.min())


def test_both_corrections_reach_the_pacs_and_the_audit_and_replay(tmp_path, embedded_pacs):
    entry = SCANNER | {"gradient_file": "coeff.grad", "use_prescan": True}
    site = Site(tmp_path / "site", embedded_pacs, scanners=[entry])
    with site.inline():
        site.deliver(prescan(), "stored")
        scan_id = site.send(slices(AXIAL))
        eventually(lambda: "cannot read the gradient file" in site.run("status").out)
        (tmp_path / "site" / "coeff.grad").write_text(GRADIENT_FILE.replace("0.25 m", "1 m"))
        site.wait(scan_id, "delivered")
    image = only_image(embedded_pacs)
    assert image.ImageType[-2:] == ["NORM", "DIS2D"]
    assert unevenness(image) < 0.05
    assert dciodvfy_errors(image.filename) == []
    for words in ("corrected by the coil prescan", "distortion corrected within each slice"):
        assert words in image.DerivationDescription
        assert words in site.run("audit", "show", scan_id).out
    assert site.run("audit", "replay", scan_id).out == "01-zero-filled: identical\n"
    assert "9 terms" in site.run("check").out


@pytest.mark.parametrize("by_rule", [False, True])
def test_shading_stays_unless_it_is_asked_for(tmp_path, embedded_pacs, by_rule):
    rules = [{"estimate_shading": True}] if by_rule else None
    site = Site(tmp_path / "site", embedded_pacs, scanners=[SCANNER], rules=rules)
    with site.inline():
        site.deliver(prescan(), "stored")
        site.deliver(slices(AXIAL))
    image = only_image(embedded_pacs)
    assert {"NORM", "N4"}.intersection(image.ImageType) == ({"N4"} if by_rule else set())
    assert (unevenness(image) < 0.15) == by_rule


@pytest.mark.parametrize(
    ("position", "travel", "is_stated", "is_trusted", "words"),
    [
        ("FFP", 0, False, False, None),
        ("HFS", -900_000, True, False, None),
        ("HFS", -900_000, False, True, None),
        ("HFS", -900_000, False, False, "table's travel"),
        (None, 0, False, False, "how the patient lies"),
    ],
)
def test_unwarping_needs_the_isocentre(tmp_path, position, travel, is_stated, is_trusted, words):
    (file := tmp_path / "coeff.grad").write_text(GRADIENT_FILE)
    raw = slices(AXIAL, position=position)
    raw.heads["patient_table_position"][:, 2] = travel
    if is_stated:
        raw.xml = raw.xml.replace(b"<protocolName>", TABLE)
    entry = ScannerEntry(**SCANNER, gradient_file=file, positions_from_isocentre=is_trusted)
    scan = open_scan(raw.save(tmp_path / "scan.mrd"), scanners=[entry])
    [done] = reconstruct_scan(scan, Options("zero-filled"), companion=False)
    assert done.images.facts.terms == ("ND" if words else "DIS2D",)
    assert [words in note for note in scan.notes if "isocentre" in note] == [True] * bool(words)
