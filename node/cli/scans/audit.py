"""`biasrecon audit`. Only `replay` loads torch, and only `report` and `drift` load matplotlib."""

import sys
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

import typer
from sqlalchemy import select

from node.audit.account import account
from node.audit.export import full_record, summary, to_json, write_csv, write_json
from node.audit.verify import chain_faults, scan_faults, spool_faults
from node.cli.options import AsJson, By, Config, ScanId, actor
from node.cli.scans import with_filters
from node.cli.terminal import print_sections, print_table
from node.errors import NodeError
from node.records.database import Database
from node.records.events import read_head, record
from node.records.search import Filter, find_scan, find_scans
from node.records.tables import Event
from node.settings.file import load_settings
from node.text import plural, printable

_COLUMNS = {
    "ID": "id",
    "RECEIVED": "received_at",
    "STATE": "state",
    "PATIENT ID": "patient_id",
    "NAME": "patient_name",
    "SCANNER": "scanner",
    "PROTOCOL": "protocol",
    "REASON": "error",
}


app = typer.Typer()


@app.command("list")
@with_filters
def list_scans(
    chosen: Filter,
    config: Config,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="Scans on a page.")] = 100,
    page: Annotated[int, typer.Option(min=1, max=10**9, help="1 holds the newest.")] = 1,
    as_json: AsJson = False,
) -> None:
    """List scans, newest first."""
    with Database(load_settings(config)).read() as session:
        scans = session.scalars(chosen.scans().limit(limit + 1).offset((page - 1) * limit)).all()
    rows = [summary(scan) for scan in scans[:limit]]
    if as_json:
        print(to_json(rows))
    elif rows:
        print_table([list(_COLUMNS), *([row[name] for name in _COLUMNS.values()] for row in rows)])
    else:
        print("No scan matches.")
    if len(scans) > limit:
        print(f"There are more: --page {page + 1}", file=sys.stderr)


@app.command()
def show(
    key: Annotated[
        str, typer.Argument(metavar="ID", help="A scan's id, or a study, series or image UID.")
    ],
    config: Config,
    as_json: AsJson = False,
) -> None:
    """Show all that is known of a scan, or of each scan of a study."""
    with Database(load_settings(config)).read() as session:
        scans = find_scans(session, key)
        if not as_json:
            print_sections(section for scan in scans for section in account(scan))
        elif len(scans) > 1 or key.strip() == scans[0].study_uid:
            print(to_json([full_record(scan) for scan in scans]))
        else:
            print(to_json(full_record(scans[0])))


@app.command()
@with_filters
def export(
    chosen: Filter,
    config: Config,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: standard output.")
    ] = None,
    form: Annotated[
        Literal["csv", "json"] | None,
        typer.Option("--format", help="Default: json for a file named so, else csv."),
    ] = None,
) -> None:
    """Write the records as CSV, one row a series, or whole as JSON."""
    is_json = form == "json" if form else bool(output and output.suffix.lower() == ".json")
    write = write_json if is_json else partial(write_csv, for_terminal=output is None)
    with Database(load_settings(config)).read() as session:
        if output is None:
            write(session, chosen, sys.stdout)
            return
        # Excel reads a CSV file as UTF-8 only if it starts with a byte order mark.
        with output.open("w", encoding="utf-8" if is_json else "utf-8-sig", newline="") as file:
            write(session, chosen, file)
    print(f"Wrote {output}")


@app.command()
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


@app.command()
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


@app.command()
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
        in_records = chain(chain_faults(session, heads), scan_faults(session, data_dir))
        for fault in chain(in_records, spool_faults(settings.data_dir)):
            count += 1
            print(printable(fault))
        last = session.scalar(select(Event).order_by(Event.number.desc()).limit(1))
    if count:
        raise NodeError(f"the audit has {plural(count, 'fault')}")
    print("The events, records and files agree." if files else "The events and records agree.")
    if last:
        print(f"Head: {last.number}:{last.hash}")


@app.command()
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
