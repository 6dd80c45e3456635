import threading
from dataclasses import replace
from io import BytesIO

import ismrmrd
import numpy as np
import pytest

from adapters.dicom.images import ImageSeries
from adapters.mrd.io.console import image_messages
from adapters.mrd.reader import read_scan
from adapters.scan import RefusedError
from node.pipeline import Finishing, reconstruct_scan
from node.settings.file import Settings
from node.worker.job import run_job
from node.worker.messages import Job
from recon_core import Options
from recon_core.files import file_sha256
from recon_core.methods import base
from tests.node.scans import tiny_scan


def test_one_series_and_no_more_is_assembled_during_a_solve():
    scan = read_scan([tiny_scan()])
    assembled = [threading.Event() for _ in range(3)]

    def series():
        for event in assembled:
            yield from scan.acquisitions()
            event.set()  # once the series after it is asked for

    results = reconstruct_scan(replace(scan, acquisitions=series), Options("zero-filled"), False)
    next(results)
    assert assembled[0].wait(30) and not assembled[1].is_set()
    assert [done.images.facts.index for done in results] == [1, 2]


def test_a_refusal_in_a_later_series_reaches_the_caller():
    scan = read_scan([tiny_scan()])

    def series():
        yield from scan.acquisitions()
        raise RefusedError("the second echo is cut off")

    with pytest.raises(RefusedError, match="second echo"):
        list(reconstruct_scan(replace(scan, acquisitions=series), Options("zero-filled")))


def test_the_time_that_methods_share_is_counted_once():
    first, second = reconstruct_scan(read_scan([tiny_scan()]), Options("zero-filled"))
    assert (first.provenance.method, second.provenance.method) == ("zero-filled", "sense")
    assert first.timings["reconstruction"] > second.timings["reconstruction"] == 0


def test_a_doubtful_ai_series_gets_its_conventional_one_even_unasked(monkeypatch):
    def made(**finishing):
        scan = read_scan([tiny_scan(slices=1)])
        results = reconstruct_scan(scan, Options(), False, finishing=Finishing(**finishing))
        return [(done.provenance.method, bool(done.images.facts.ai_doubt)) for done in results]

    assert made(companion_in_doubt=True) == [("biasrecon", False)]
    monkeypatch.setattr(base, "MAX_NOISE_WITH_ACCELERATION", 0)
    assert made(companion_in_doubt=True) == [("biasrecon", True), ("sense", False)]
    assert made() == [("biasrecon", True)]


def test_the_scanner_gets_its_own_convention_back_from_hung_images():
    raw = tiny_scan(slices=1)
    plain = next(reconstruct_scan(read_scan([raw]), Options("sense"))).images
    raw.heads["read_dir"], raw.heads["phase_dir"] = (0, 0, 1), (0, -1, 0)
    hung = next(reconstruct_scan(read_scan([raw]), Options("sense"))).images
    np.testing.assert_array_equal(hung.pixels[0], plain.pixels[0, ::-1, ::-1].T)
    [message] = image_messages(hung, 1)
    image = ismrmrd.Image.deserialize_from(BytesIO(message[2:]).read)
    assert (tuple(image.read_dir), tuple(image.position)) == ((0, 0, 1), (0, 0, 0))
    np.testing.assert_allclose(image.data[0, 0], plain.pixels[0] * (4095 / 4000), atol=0.51)


def test_a_rule_gives_phase_series_and_its_denoising_and_the_run_records_the_stages(tmp_path):
    rule = {"protocol": "t2*", "method": "sense", "phase": True, "denoising": "low"}
    names = {"series_name": "{method} {label}"}
    settings = Settings(data_dir=tmp_path, rules=[rule], reconstruction=names)
    raw = tiny_scan().save(tmp_path / "scan.h5")
    done = run_job(
        Job("a", raw, file_sha256(raw), tmp_path / "images", None, True), settings, print
    )
    assert done.settings["denoising"] == "low"
    assert done.settings["stages"]["01-sense"] == ["hung as axial"]
    facts = [ImageSeries.load(tmp_path / "images" / row.file).facts for row in done.series]
    assert [(f.description, f.unit) for f in facts] == [("SENSE", ""), ("SENSE phase", "rad")]
