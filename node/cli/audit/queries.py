"""`audit list`, `show` and `export`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from node.audit.account import account
from node.audit.database import Database
from node.audit.export import write_csv, write_json
from node.audit.lookup import find_scans
from node.audit.records import full_record, summary, to_json
from node.audit.search import Filter
from node.cli.audit.filters import with_filters
from node.cli.common import AsJson, Config
from node.cli.text import print_sections, print_table
from node.settings.file import load_settings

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
    write = write_json if is_json else write_csv
    with Database(load_settings(config)).read() as session:
        if output is None:
            write(session, chosen, sys.stdout)
            return
        # Excel reads a CSV file as UTF-8 only if it starts with a byte order mark.
        with output.open("w", encoding="utf-8" if is_json else "utf-8-sig", newline="") as file:
            write(session, chosen, file)
    print(f"Wrote {output}")
