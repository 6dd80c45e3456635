"""`audit verify` and `replay`."""

from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer
from sqlalchemy import select

from node.audit.database import Database
from node.audit.events import record
from node.audit.head import read_head
from node.audit.lookup import find_scan
from node.audit.tables import Event
from node.audit.verify import chain_faults, scan_faults
from node.cli.common import By, Config, ScanId, actor
from node.cli.terminal import printable
from node.errors import NodeError
from node.settings.file import load_settings


def verify(
    config: Config,
    head: Annotated[
        str | None, typer.Option(help="A head that an earlier check printed. It must still hold.")
    ] = None,
    files: Annotated[bool, typer.Option(help="Also hash raw data and images.")] = True,
) -> None:
    """Find edited, removed or reordered events, changed records and changed files."""
    settings = load_settings(config)
    heads = [link for link in (read_head(settings.data_dir), head) if link]
    count = 0
    with Database(settings).read() as session:
        data_dir = settings.data_dir if files else None
        for fault in chain(chain_faults(session, heads), scan_faults(session, data_dir)):
            count += 1
            print(printable(fault))
        last = session.scalar(select(Event).order_by(Event.number.desc()).limit(1))
    if count:
        raise NodeError(f"the audit has {count} fault{'s' * (count > 1)}")
    print(f"The events, records{' and files' * files} agree.")
    if last:
        print(f"Head: {last.number}:{last.hash}")


def replay(
    scan_id: ScanId,
    config: Config,
    run: Annotated[int | None, typer.Option(help="Default: the last.")] = None,
    model: Annotated[Path | None, typer.Option(help="Where the weights are now.")] = None,
    device: Annotated[str | None, typer.Option(help="Default: as recorded.")] = None,
    tolerance: Annotated[
        float, typer.Option(min=0, help="Allowed difference, as a fraction of the brightest pixel.")
    ] = 0,
    by: By = None,
) -> None:
    """Reconstruct a scan again from its record, and compare the pixels. Nothing is sent."""
    from rich.console import Console

    from node.audit.replay import replay

    settings = load_settings(config)
    database = Database(settings)
    with database.read() as session:
        scan = find_scan(session, scan_id)
        number = scan.run if run is None else run
        chosen = next((r for r in scan.runs if r.number == number and r.reconstructions), None)
    if chosen is None:
        raise NodeError(f"scan {scan.id} has no images" + (f" from run {run}" if run else ""))
    with Console(stderr=True).status("Reconstructing"):
        comparisons = list(replay(settings, scan, chosen, model, device))
    with database.write() as session:
        facts = {"run": number, "series": list(map(asdict, comparisons))}
        record(session, scan.id, "replayed", facts, actor(by))
    for each in comparisons:
        verdict = f"differs by up to {each.difference:.2g}" if each.difference else "identical"
        print("; ".join([f"{each.series}: {verdict}", *each.changed]))
    if any(each.difference > tolerance for each in comparisons):
        raise NodeError(f"the replay of scan {scan.id} gave other pixels")
