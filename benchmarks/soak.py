"""Four scanners, a node that is killed again and again, and an Orthanc that comes and goes.

Run from the repository's root: python -m benchmarks.soak [KILLS [SEED]]

A scanner sends its scan until it is acknowledged, and now and then once more. At the end, each
acknowledged scan must be in the PACS as exactly one whole set of UIDs, and the audit must verify.
"""

import itertools
import json
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from adapters.mrd.io.client import SendError, send
from node.errors import NodeError
from tests.node.running import HOST, Site, eventually, uids_of
from tests.node.scans import tiny_scan
from tests.peers import Orthanc

SCANNERS, SLICES = 4, 3
BUSY = ("receiving", "queued", "reconstructing", "delivering", "delivered")


class Scanners:
    """Each sends one scan for each turn that it is given."""

    def __init__(self, port: int, seed: int) -> None:
        self.port, self.seed = port, seed
        self.turns = threading.Semaphore(0)
        self.finished = threading.Event()
        self.seeds: Iterator[int] = itertools.count()
        self.acknowledged: set[str] = set()

    def run(self, number: int) -> None:
        rng = random.Random(f"{self.seed} {number}")
        while self.turns.acquire() and not self.finished.is_set():
            seed = next(self.seeds)
            raw = tiny_scan(seed, slices=SLICES)
            while not self.finished.is_set():
                with suppress(SendError):
                    send(raw, HOST, self.port, lambda _: time.sleep(rng.uniform(0, 0.15)))
                    self.acknowledged.add(f"MRN{seed:04}")
                    if rng.random() < 0.85:
                        break
                time.sleep(0.3)


def soak(folder: Path, kills: int, seed: int = 0) -> dict[str, object]:
    rng = random.Random(seed)
    with Orthanc(folder) as pacs, ThreadPoolExecutor(SCANNERS) as pool:
        commitment = pacs.address(name="pacs", commitment=True, commitment_timeout_s=3)
        site = Site(
            folder / "site", pacs, destinations=[commitment], reconstruction={"method": "sense"}
        )
        scanners = Scanners(site.port, seed)
        running = [pool.submit(scanners.run, number) for number in range(SCANNERS)]
        caught: Counter[str] = Counter()
        outages = 0
        try:
            for kill in range(kills):
                if is_outage := kill % 10 == 1:
                    pacs.stop()
                    outages += 1
                _live_and_die(site, scanners, rng)
                with suppress(NodeError):  # Killed before it had made its tables.
                    caught.update(set(site.states().values()).intersection(BUSY))
                if is_outage:
                    pacs.start()
        finally:
            scanners.finished.set()
            scanners.turns.release(SCANNERS)
        for scanner in running:
            scanner.result()
        with site.served():
            spooled = {path.parent.name for path in site.data.glob("spool/*/arrival.json")}
            eventually(lambda: time.sleep(1) or _is_idle(site.states(), spooled), 600 + 10 * kills)
        states = _check(site, pacs, scanners.acknowledged)
    return {
        "kills": kills,
        "PACS outages": outages,
        "acknowledged scans": len(scanners.acknowledged),
        "final states": states,
        "kills that caught a scan in each state": dict(caught),
    }


def _live_and_die(site: Site, scanners: Scanners, rng: random.Random) -> None:
    """A fifth of the kills fall on start-up, and the rest on work."""
    site.spawn()
    try:
        if rng.random() < 0.2:
            time.sleep(rng.uniform(0, 3))
        else:
            start = site.log.stat().st_size
            eventually(lambda: b"worker is ready" in site.log.read_bytes()[start:], 900)
            for _ in range(SCANNERS):
                scanners.turns.release()
                time.sleep(rng.uniform(0, 0.1))
            time.sleep(rng.expovariate(1.5))
        assert site.process.poll() is None, site.log.read_text()
        rng.choice([os.kill, os.killpg])(site.process.pid, signal.SIGKILL)
        site.process.wait()
    finally:
        site.kill()


def _is_idle(states: dict[str, str], spooled: set[str]) -> bool:
    return spooled <= set(states) and not set(states.values()).intersection(BUSY)


def _check(site: Site, pacs: Orthanc, acknowledged: set[str]) -> dict[str, int]:
    in_pacs, in_audit = defaultdict(set), {}
    for file in pacs.datasets():
        in_pacs[file.PatientID].add(file.SOPInstanceUID)
    states = site.states()
    for record in map(site.record, states):
        if record["state"] == "committed":
            assert record["patient_id"] not in in_audit, f"{record['patient_id']} came twice"
            assert len(uids_of(record)) == SLICES
            in_audit[record["patient_id"]] = uids_of(record)
        else:
            assert record["state"] == "incomplete" or record["duplicate_of"], record["error"]
    assert acknowledged <= set(in_audit), f"lost: {acknowledged - set(in_audit)}"
    assert in_pacs == in_audit
    verdict = site.run("audit", "verify")
    assert verdict.status == 0, verdict.out
    assert "Traceback" not in site.log.read_text()
    return dict(Counter(states.values()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(soak(Path(scratch), *map(int, sys.argv[1:] or ["200"])), indent=2))
