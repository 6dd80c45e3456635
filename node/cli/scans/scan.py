"""`biasrecon scan`: an operator's actions."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from sqlalchemy.orm import Session

from node.actions import scans as actions
from node.cli.options import By, Config, ScanId, actor
from node.cli.scans.assign import assign
from node.errors import NodeError
from node.records.database import Database
from node.records.search import find_scan
from node.records.states import State
from node.records.tables import Scan
from node.settings.file import Settings, load_settings
from node.text import printable
from recon_core.types import Method

app = typer.Typer()
app.command()(assign)


@app.command()
def retry(scan_id: ScanId, config: Config, by: By = None) -> None:
    """Let a held, failed, rejected or cancelled scan go on, under today's settings."""
    with _acting_on(config, scan_id) as (session, settings, scan):
        actions.retry(session, settings, scan, actor(by))


@app.command()
def reprocess(
    scan_id: ScanId,
    config: Config,
    method: Annotated[Method | None, typer.Option(help="Default: as configured.")] = None,
    by: By = None,
) -> None:
    """Reconstruct a scan again, as new series."""
    with _acting_on(config, scan_id) as (session, settings, scan):
        actions.reprocess(session, settings, scan, actor(by), method)


@app.command()
def resend(
    scan_id: ScanId,
    config: Config,
    destination: Annotated[str | None, typer.Option(help="Default: all of the scan's.")] = None,
    by: By = None,
) -> None:
    """Send a scan's stored files again, under the same UIDs."""
    with _acting_on(config, scan_id) as (session, settings, scan):
        actions.resend(session, settings, scan, actor(by), destination)


@app.command()
def cancel(
    scan_id: ScanId,
    config: Config,
    reason: Annotated[str | None, typer.Option(help="Why, for the audit.")] = None,
    by: By = None,
) -> None:
    """Stop all work on a scan. Its raw data is kept."""
    with _acting_on(config, scan_id) as (session, _, scan):
        actions.cancel(session, scan, actor(by), reason)


@contextmanager
def _acting_on(config: Path, key: str) -> Iterator[tuple[Session, Settings, Scan]]:
    settings = load_settings(config)
    with Database(settings).write() as session:
        scan = find_scan(session, key)
        yield session, settings, scan
    if scan.state == State.HELD:
        raise NodeError(printable(f"scan {scan.id} is still held: {scan.error}"))
    print(f"scan {scan.id} is {scan.state}")
