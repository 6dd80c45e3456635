import json

import numpy as np

from adapters.scan import Protocol
from node.records.outliers import HISTORY, MEASURES, MIN_HISTORY
from tests.node.scans import tiny_scan


def test_a_noisy_coil_stands_out_from_its_own_protocol_only(site, tmp_path):
    site.configure(reconstruction={"method": "sense"})
    with site.inline():
        for seed in range(MIN_HISTORY):
            site.send(tiny_scan(seed, slices=1))
        noisy = site.deliver(tiny_scan(50, slices=1, noise=0.05))
        site.deliver(tiny_scan(51, slices=1, noise=0.05, protocol=Protocol("always noisy")))
    assert "noise_level" in noisy["runs"][0]["reconstructions"][0]["outliers"]
    flagged = json.loads(site.run("audit", "list", "--outliers", "--json").out)
    assert [scan["id"] for scan in flagged] == [noisy["id"]]
    assert "Outlier" in site.run("audit", "show", noisy["id"]).out
    assert json.loads(site.run("status", "--json").out)["outliers_last_day"] == 1
    drift = site.run("audit", "drift", "-o", tmp_path / "drift.html")
    page = (tmp_path / "drift.html").read_text()
    assert drift.out.count("noise level") == 1 and noisy["id"] in drift.out
    assert noisy["id"] in page and page.count("<img") == 2
    assert site.run("audit", "drift", "--scanner", "none").status == 1


def test_ordinary_spread_is_rarely_flagged_and_a_doubled_error_always_is():
    measure = MEASURES["held_out_error"]
    errors = list(0.1 * np.random.default_rng(0).lognormal(0, 0.1, 2000))
    windows = [(errors[i], errors[i - HISTORY : i]) for i in range(HISTORY, len(errors))]
    assert sum(measure.stands_out(error, history) for error, history in windows) <= 4
    assert all(measure.stands_out(0.2, history) for _, history in windows)
    assert not measure.stands_out(0.2, errors[: MIN_HISTORY - 1])
    assert not measure.stands_out(None, errors) and not measure.stands_out(0.11, [0.1] * HISTORY)


def test_a_dead_channel_is_named_in_a_protocols_first_scan(site, tmp_path):
    raw = tiny_scan(size=64)
    for readout in raw.data:
        readout.reshape(4, -1)[2] = 0
    with site.inline():
        faulty = site.deliver(raw)["id"]
        site.deliver(tiny_scan(1, size=64))
    drift = site.run("audit", "drift", "-o", tmp_path / "drift.html").out
    assert faulty in drift and drift.count("no signal from") == 1 and "from channel 3" in drift
    assert faulty in site.run("status").out
    assert site.run("scan", "acknowledge", faulty).out.endswith("is delivered\n")
    assert faulty not in site.run("status").out
