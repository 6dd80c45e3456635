"""The audit commands on a database of 100,000 scans, start-up included.

Run from the repository's root: python -m benchmarks.audit [SCANS]

One scan goes through a real node. Its rows, with 2 series of 20 images, are then copied under new
ids, UIDs, patients and times. The copies' events are not chained, so `audit verify` is left out.
"""

import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from adapters.pacs.embedded import EmbeddedPacs
from node.records.columns import Base
from tests.node.running import SERVE, Site, uids_of
from tests.node.scans import tiny_scan

REPEATS, SLICES, STRIDE = 5, 20, 64
COPIED = "scans identities runs reconstructions series images deliveries image_deliveries events"
OVERRIDES = {
    "patient_id": "printf('P%06d', n / 8)",
    "patient_name": "printf('Family%d^Given', n / 8)",
    "accession": "printf('A%06d', n / 8)",
    "study_uid": "printf('2.25.9%d', n / 8)",
    "exam_key": "printf('2.25.8%d', n / 8)",
    "header_key": "printf('p%06d', n / 8)",
    "scanner": "printf('MR%d', n % 4)",
    "protocol": "printf('protocol_%d', n % 31)",
    "uid": "uid || '.' || n",
    "received_at": "datetime(received_at, printf('-%d minutes', 5 * n))",
    "finished_at": "datetime(finished_at, printf('-%d minutes', 5 * n))",
    "scan_id": "printf('%06d-', n) || scan_id",
}


def multiply(file: Path, count: int) -> None:
    with closing(sqlite3.connect(file)) as database, database:
        database.executescript("PRAGMA journal_mode=OFF; PRAGMA cache_size=-1000000")
        database.execute("CREATE TEMP TABLE copies (n)")
        database.executemany("INSERT INTO copies VALUES (?)", zip(range(1, count)))
        for name in COPIED.split():
            values = []
            for column in Base.metadata.tables[name].columns:
                value = OVERRIDES.get(column.name, column.name)
                if column.primary_key or column.foreign_keys:
                    is_number = column.name != "scan_id" and name != "scans"
                    text = f"printf('%06d-', n) || {column.name}"
                    value = f"{column.name} + {STRIDE} * n" if is_number else text
                values.append("NULL" if column.name == "duplicate_of" else value)
            columns = ", ".join(Base.metadata.tables[name].columns.keys())
            rows = f"SELECT {', '.join(values)} FROM copies CROSS JOIN {name}"
            database.execute(f"INSERT INTO {name} ({columns}) {rows}")


def measure(site: Site, *arguments: str) -> None:
    walls, cpus = [], []
    for _ in range(REPEATS):
        started, used = time.perf_counter(), sum(os.times()[2:4])
        command = [SERVE[0], *arguments, "--config", site.config]
        subprocess.run(command, check=True, capture_output=True)
        walls.append(time.perf_counter() - started)
        cpus.append(sum(os.times()[2:4]) - used)
    wall, cpu = statistics.median(walls), statistics.median(cpus)
    print(f"{wall:5.2f} s  ({cpu:4.2f} s of CPU)  {' '.join(arguments)}", flush=True)


def main(count: int = 100_000) -> None:
    with tempfile.TemporaryDirectory() as scratch, EmbeddedPacs(Path(scratch) / "pacs") as pacs:
        site = Site(Path(scratch) / "site", pacs, reconstruction=None)
        with site.inline():
            scan = site.deliver(tiny_scan(slices=SLICES))
        site.database.close()
        multiply(site.data / "audit.sqlite", count)
        size = (site.data / "audit.sqlite").stat().st_size
        print(f"{count:,} scans, {size / 1e9:.2f} GB; medians of {REPEATS}")
        middle = count // 2
        for arguments in (
            "audit list",
            "audit list --json",
            f"audit list --page {middle // 100}",
            f"audit list --patient P{middle // 8:06}",
            "audit list --name nobody",
            "audit list --scanner mr2 --protocol _7 --state delivered",
            "audit list --protocol unknown",
            "audit list --model sense",
            "audit list --model unknown",
            f"audit show {middle:06}-{scan['id']}",
            f"audit show {min(uids_of(scan))}.{middle}",
            f"audit show 2.25.9{middle // 8}",
            "status",
        ):
            measure(site, *arguments.split())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
