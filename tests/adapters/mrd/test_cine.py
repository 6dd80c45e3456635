import numpy as np
import pytest

from adapters.mrd.reader import read_scan
from adapters.scan import IncompleteError
from node.pipeline import open_scan
from tests.adapters.mrd.phantoms import picture
from tests.adapters.mrd.scanner import error, frames_of, series_of
from tests.adapters.mrd.sequences import gated_cine

STILL = picture((16, 16))
GROUPS = np.arange(16).reshape(4, 4)
BEATS = list(zip([300, 262, 335, 300], GROUPS, strict=True))


def heart(share, _=0):
    return STILL ** (1.5 + np.sin(2 * np.pi * share))


def assert_beats(scan):
    (series,) = series_of(scan)
    assert error(frames_of(series), np.stack([heart(n / 10) for n in range(10)])) < 0.012
    return series


def test_each_beat_is_scaled_by_its_own_length_to_the_frames_that_the_header_asks_for():
    scan = read_scan([gated_cine(heart, BEATS)])
    frames = assert_beats(scan).frames
    assert [(f.cardiac_phase, f.trigger_time_ms) for f in frames] == [
        (n, 30 * n) for n in range(10)
    ]
    assert scan.notes == ()


@pytest.mark.parametrize("length", [150, 520])
def test_an_irregular_beat_is_left_out(length):
    raw = gated_cine(heart, [*BEATS[:2], (length, GROUPS[2]), *BEATS[2:]])
    first = sum(-(-ticks // 4) for ticks, _ in BEATS[:2])
    for row in range(first, first + -(-length // 4)):
        raw.data[row] = raw.data[row] * 0.5
    scan = read_scan([raw])
    assert_beats(scan)
    assert scan.notes == ("irregular heartbeats were left out",)


def test_an_irregular_beat_is_used_for_lines_that_no_other_has():
    scan = read_scan([gated_cine(heart, [*BEATS[:2], (450, GROUPS[2]), BEATS[3]])])
    assert_beats(scan)
    assert "4 lines that no other beat measured" in scan.notes[0]


@pytest.mark.parametrize("lost", [40, 75, 100])
def test_a_stopped_cine_is_incomplete(lost):
    raw = gated_cine(heart, BEATS)
    with pytest.raises(IncompleteError):
        read_scan([raw.take(np.arange(len(raw.heads) - lost))])


def test_a_heart_whose_triggers_fall_inside_a_segment(data_dir):
    path = data_dir / "protocols" / "cine_retrogated_synthetic_4ch.h5"
    frames = frames_of(series_of(open_scan(path))[0])
    assert error(frames, np.abs(np.load(path.with_suffix(".npz"))["truth"])) < 0.025
