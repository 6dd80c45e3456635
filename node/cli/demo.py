"""`biasrecon demo`."""

import logging
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from node.audit.account import account
from node.audit.report import report
from node.cli.admin import run_until_signal
from node.cli.terminal import print_sections, print_table
from node.demo.morning import running_morning
from node.demo.run import CONFIG_FILE, PICTURE_FILE, RAW_FILE, demo_settings, run_demo
from node.records.database import Database
from node.records.tables import Scan


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Each run makes a new folder in this one.")
    ] = Path("biasrecon-demo"),
    serve: Annotated[
        bool,
        typer.Option(
            "--serve", help="Leave a node and its console running, with a morning's scans."
        ),
    ] = False,
) -> None:
    """Stream a simulated scan through a node into an embedded PACS, and show its record."""
    output.mkdir(parents=True, exist_ok=True)
    name = Path(tempfile.mkdtemp(prefix=f"{datetime.now():%Y%m%d-%H%M%S}-", dir=output)).name
    folder = output / name
    console = Console(markup=False, highlight=False, soft_wrap=True)
    if serve:
        run_until_signal(_serving(folder, console))
        return
    with console.status("Working"):
        scan_id, scores = run_demo(folder, console.print)
    print()
    settings = demo_settings(folder)
    with Database(settings).read() as session:
        scan = session.get_one(Scan, scan_id)
        print_sections(section for section in account(scan) if section.title != "Events")
        (folder / "report.html").write_text(report(scan, settings.data_dir), encoding="utf-8")
    print("PSNR against the fully sampled head")
    print_table([(score.title, f"{score.psnr:.1f} dB") for score in scores], indent=2)
    print()
    config = shlex.quote(str(folder / CONFIG_FILE))
    results = {
        "Before and after": folder / PICTURE_FILE,
        "Report": folder / "report.html",
        "Raw data": folder / RAW_FILE,
        "DICOM in the PACS": folder / "pacs",
        "Every event": f"biasrecon audit show {scan_id} --config {config}",
    }
    print_table(results.items())


@contextmanager
def _serving(folder: Path, console: Console) -> Iterator[None]:
    logging.getLogger("node").setLevel(logging.ERROR)  # The log would bury the password.
    with ExitStack() as running:
        with console.status("Working"):
            access = running.enter_context(running_morning(folder, console.print))
        print()
        print_table(
            [("Console", access.address), ("Name", access.name), ("Password", access.password)]
        )
        print(f"\nIts files are in {folder}. Ctrl-C stops it.", flush=True)
        yield
