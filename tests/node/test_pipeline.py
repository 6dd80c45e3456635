import threading
from dataclasses import replace

import pytest

from adapters.mrd.reader import read_scan
from adapters.scan import RefusedError
from node.pipeline import reconstruct_scan
from recon_core import Options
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
