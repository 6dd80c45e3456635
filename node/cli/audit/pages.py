"""`audit report` and `drift`."""

from pathlib import Path
from typing import Annotated

import typer

from node.audit.database import Database
from node.audit.lookup import find_scan
from node.audit.search import Filter
from node.cli.audit.filters import with_filters
from node.cli.common import Config, ScanId
from node.cli.text import print_sections
from node.errors import NodeError
from node.settings.file import load_settings


def report(
    scan_id: ScanId,
    config: Config,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: ID.html")] = None,
) -> None:
    """Write one HTML page with a scan's images, fit, timings and deliveries."""
    from node.audit.report import report

    settings = load_settings(config)
    with Database(settings).read() as session:
        scan = find_scan(session, scan_id)
        _write(output or Path(f"{scan.id}.html"), report(scan, settings.data_dir))


@with_filters
def drift(
    chosen: Filter,
    config: Config,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page.")] = Path("drift.html"),
) -> None:
    """Plot δ, γ, noise and held-out error over time, and name the outliers."""
    from node.audit.drift import drift_page, outlier_table, trends

    with Database(load_settings(config)).read() as session:
        found = trends(session, chosen)
    if not found:
        raise NodeError("no reconstructed scan matches")
    if (table := outlier_table(found)).rows:
        print_sections([table])
    else:
        print("No series stands out.")
    _write(output, drift_page(found))


def _write(path: Path, page: str) -> None:
    path.write_text(page, encoding="utf-8")
    print(f"Wrote {path}")
