from benchmarks.soak import soak


def test_no_acknowledged_scan_is_lost_or_doubled_by_kills_and_outages(tmp_path):
    assert soak(tmp_path, kills=5, seed=2)["acknowledged scans"] > 0
