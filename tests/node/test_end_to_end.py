"""The installed command, the default method, a real scan and a real PACS."""

import re
import shutil
import signal

import h5py
import numpy as np
from scipy import ndimage

from tests.node.commands import biasrecon
from tests.node.running import HOST, Site, uids_of
from tests.peers import Orthanc, dciodvfy_errors

SUBJECT = b"""<subjectInformation>
<patientName>Zyxwell^Disc</patientName><patientID>007123</patientID>
</subjectInformation>"""


def with_patient(source, target):
    shutil.copyfile(source, target)
    with h5py.File(target, "r+") as file:
        xml = re.sub(
            rb"(?s)<subjectInformation>.*</subjectInformation>", b"", file["dataset/xml"][0]
        )
        file["dataset/xml"][0] = re.sub(rb"(<ismrmrdHeader[^>]*>)", rb"\1" + SUBJECT, xml)
    return target


def assert_one_disc(image):
    """Twofold aliasing would lay a copy half a field of view away."""
    level = np.percentile(image, 90)
    parts, count = ndimage.label(ndimage.binary_opening(image > 0.3 * level, iterations=2))
    assert count == 1
    disc = ndimage.binary_fill_holes(parts)
    rows, columns = (np.ptp(indices) + 1 for indices in np.nonzero(disc))
    assert 0.92 < disc.sum() / (np.pi * rows * columns / 4) < 1.08
    outside = ~ndimage.binary_dilation(disc, iterations=4)
    ghost = np.roll(disc, len(image) // 2, 0) & outside
    assert ghost.sum() > 300 and image[ghost].mean() < 0.05 * image[disc].mean()


def test_a_real_scan_reaches_orthanc_and_the_audit(data_dir, tmp_path):
    raw = with_patient(data_dir / "mrd" / "siemens_ssfp_grappa2_12ch.h5", tmp_path / "scan.h5")
    with Orthanc(tmp_path) as pacs:
        verified = [{"vendor": "SIEMENS", "orientation_verified": True}]
        site = Site(tmp_path / "site", pacs, True, reconstruction=None, scanners=verified)
        with site.served():
            assert biasrecon("send", raw, "--host", HOST, "--port", site.port).status == 0
            [scan_id] = (path.name for path in (site.data / "spool").iterdir())
            record = site.wait(scan_id, "committed")
            assert site.kill(signal.SIGTERM) == 0
        datasets = pacs.datasets()

    assert {file.SOPInstanceUID for file in datasets} == uids_of(record)
    assert sorted("AI" in file.SeriesDescription.split() for file in datasets) == [False, True]
    assert len({file.StudyInstanceUID for file in datasets}) == 1
    for file in datasets:
        assert (file.PatientID, file.PatientName) == ("007123", "Zyxwell^Disc")
        assert_one_disc(file.pixel_array.astype(float))
        file.save_as(tmp_path / "image.dcm")
        assert dciodvfy_errors(tmp_path / "image.dcm") == []

    shown = site.run("audit", "show", datasets[0].SOPInstanceUID).out
    assert re.search(r"δ \(delta\) +\d", shown) and re.search(r"γ \(gamma\) +\d", shown)
    assert record["raw_sha256"] in shown and "committed" in shown
    assert site.run("audit", "verify").status == 0

    files = list(site.data.rglob("*"))
    public = site.log.read_text() + " ".join(map(str, files))
    assert "Zyxwell" not in public and "007123" not in public and "Traceback" not in public
    assert not [path for path in files if path.stat().st_mode & 0o077]
