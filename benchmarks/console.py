"""The console's pages on a database of 100,000 scans, and its viewer on a series of 200 slices.

Run from the repository's root: python -m benchmarks.console [SCANS]

One scan of one slice goes through a real node. Its rows are copied as in `benchmarks.audit`, and
one copy in a hundred is held. The scan's own images are then replaced by 200 slices of 320 × 320.
"""

import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

from adapters.pacs.embedded import EmbeddedPacs, EmbeddedWorklist
from benchmarks.audit import multiply
from node.console.handle import ConsoleProcess
from node.records.images import load_images
from node.records.tables import Scan
from recon_core.files import file_sha256
from tests.node.console.clinic import PASSWORD, Client, Clinic, launch_chromium
from tests.node.running import eventually

REPEATS, SLICES, SIZE = 5, 200, 320
HOLD_SOME = """
UPDATE scans SET state = 'held', needs_person = true WHERE rowid % 100 = 0;
UPDATE identities SET status = 'held', reason = 'the scan names no patient ID'
WHERE scan_id IN (SELECT id FROM scans WHERE needs_person);
"""
SCROLL = """() => {
  const stage = document.querySelector(".panes");
  const press = (key) => stage.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  press("Home");
  const started = performance.now();
  for (let step = 1; step < SLICES; step++) press("ArrowDown");
  return (performance.now() - started) / (SLICES - 1);
}""".replace("SLICES", str(SLICES))


def enlarge(clinic: Clinic, scan_id: str) -> None:
    pixels = np.random.default_rng(0).integers(0, 12_000, (SLICES, SIZE, SIZE), np.uint16)
    with clinic.database.write() as session:
        for row in session.get_one(Scan, scan_id).last_run.reconstructions:
            images = load_images(clinic.data, row)
            [first] = images.facts.frames
            places = (replace(first.geometry, centre=(0, 0, z)) for z in range(SLICES))
            frames = tuple(replace(first, geometry=place) for place in places)
            facts = images.facts.model_copy(update={"frames": frames})
            folder = (clinic.data / row.file).parent
            row.file_sha256 = file_sha256(replace(images, pixels=pixels, facts=facts).save(folder))


def measure(client: Client, console: psutil.Process, path: str) -> float:
    walls, used = [], sum(console.cpu_times()[:2])
    for _ in range(REPEATS):
        started = time.perf_counter()
        client.get(path).raise_for_status()
        walls.append(1000 * (time.perf_counter() - started))
    cpu = 1000 * (sum(console.cpu_times()[:2]) - used) / REPEATS
    print(f"{statistics.median(walls):5.0f} ms  ({cpu:4.0f} ms of CPU)  {path}", flush=True)
    return statistics.median(walls)


def scroll(clinic: Clinic, name: str, scan_id: str) -> None:
    with sync_playwright() as playwright:
        page = launch_chromium(playwright).new_page(base_url=clinic.url)
        page.goto(f"/login?next=/scans/{scan_id}")
        page.get_by_label("Name").fill(name)
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        page.wait_for_selector(".viewer[data-state=ready]", timeout=120_000)
        loaded = page.evaluate("performance.now()")
        page.context.set_offline(True)
        each = page.evaluate(SCROLL)
        place = page.locator(".place").first.inner_text()
        print(f"The viewer is ready after {loaded:.0f} ms, with two series of {SLICES} × {SIZE}²")
        print(f"With the network off it draws a slice in {each:.1f} ms, and ends at: {place}")


def main(count: int = 100_000) -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        EmbeddedPacs(Path(scratch) / "pacs") as pacs,
        EmbeddedWorklist([]) as worklist,
    ):
        clinic = Clinic(Path(scratch) / "site", pacs, worklist)
        with clinic.inline():
            scan = clinic.scan("delivered", clinic.order("Family^Given"), "ai", slices=1)
        enlarge(clinic, scan["id"])
        name = clinic.add_user("admin")
        clinic.database.close()
        multiply(file := clinic.data / "audit.sqlite", count)
        with closing(sqlite3.connect(file)) as database:
            database.executescript(HOLD_SOME)
        print(f"{count:,} scans, {file.stat().st_size / 1e9:.2f} GB; medians of {REPEATS}")

        console = ConsoleProcess(clinic.settings.console, clinic.settings)
        console.start()
        try:
            process = psutil.Process(eventually(lambda: console.process).pid)
            client, middle = Client(clinic.url, name), count // 2
            model = scan["runs"][0]["reconstructions"][0]["model_sha256"]
            other = f"{middle:06}-{scan['id']}"
            pages = [
                "/",
                f"/?page={count // 100 // 50}",
                "/scans",
                f"/scans?before={other}",
                f"/scans?q=P{middle // 8:06}",
                f"/scans?q=family{middle // 8}",
                "/scans?q=given",
                "/scans?q=nobody",
                "/scans?state=held",
                "/scans?scanner=mr2&protocol=_7",
                "/scans?protocol=unknown",
                "/scans?outliers=on",
                f"/scans?model={model}",
                "/scans?model=unknown",
                f"/scans/{other}",
                f"/scans/{other}/assign",
                "/node",
                "/models",
            ]
            slowest = max(measure(client, process, path) for path in pages)
            print(f"The slowest page takes {slowest:.0f} ms. Pictures, which follow their page:")
            measure(client, process, f"/scans/{other}/preview")
            measure(client, process, "/node/drift?scanner=MR1&protocol=protocol_1")
            scroll(clinic, name, scan["id"])
        finally:
            console.stop()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
