"""`biasrecon status`."""

from dataclasses import asdict
from typing import Annotated

import typer
from sqlalchemy import func, select

from node import gate
from node.actions.removals import open_removals
from node.audit.export import to_json
from node.cli.options import AsJson, Config
from node.cli.terminal import print_table
from node.errors import NodeError
from node.monitoring.status import Status, take_status
from node.records.columns import Json
from node.records.database import Database
from node.records.search import NEED_A_PERSON
from node.records.states import State
from node.records.tables import Delivery, Scan
from node.settings.file import Settings, load_settings
from node.text import plural

_MAX_LISTED = 20
_COLUMNS = {
    "NEEDS A PERSON": "id",
    "STATE": "state",
    "PATIENT ID": "patient_id",
    "NAME": "patient_name",
    "PROTOCOL": "protocol",
    "REASON": "error",
}


def status(
    config: Config,
    as_json: AsJson = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 unless healthy.")] = False,
) -> None:
    """Show queues, held scans, destinations and disk."""
    settings = load_settings(config)
    database = Database(settings)
    now = take_status(settings, database)
    waiting, errors = _reasons(settings, database) if now.scans else ([], {})
    to_remove = _to_remove(database) if now.open_removals else []
    if as_json:
        reasons = {"need_a_person": waiting, "destination_errors": errors, "to_remove": to_remove}
        print(to_json({"healthy": now.healthy} | asdict(now) | reasons))
    else:
        _print(now, waiting, errors)
        _print_removals(to_remove)
    if check and not now.healthy:
        raise NodeError("; ".join(now.problems) or "the node is not running")


def _reasons(settings: Settings, database: Database) -> tuple[list[Json], dict[str, str | None]]:
    """Whose scans wait for a person and why, and why destinations fail. Both name patients."""
    failing = select(Delivery.destination, func.max(Delivery.error))
    failing = failing.where(Delivery.state == "pending")
    stuck = select(Scan).where(NEED_A_PERSON).order_by(Scan.received_at.desc()).limit(_MAX_LISTED)
    with database.read() as session:
        waiting = [_waiting(settings, scan) for scan in session.scalars(stuck)]
        errors = session.execute(failing.group_by(Delivery.destination))
        return waiting, {name: error for name, error in errors if error}


def _to_remove(database: Database) -> list[Json]:
    with database.read() as session:
        return [
            {
                "id": task.series.scan_id,
                "destination": task.destination,
                "patient_id": task.patient_id,
                "patient_name": task.patient_name,
                "series_uid": task.series.uid,
            }
            for task in open_removals(session)[-_MAX_LISTED:]
        ]


def _print_removals(tasks: list[Json]) -> None:
    if tasks:
        print()
        header = "TO REMOVE", "FROM", "SENT AS ID", "NAME", "SERIES"
        print_table([header, *(list(task.values()) for task in tasks)])


def _waiting(settings: Settings, scan: Scan) -> Json:
    """A held scan's reason is what the gate says now."""
    holds = gate.holds(settings, scan) if scan.state == State.HELD else []
    if scan.state == State.HELD:
        reason = gate.describe(holds) or f"run `biasrecon scan retry`; it was held as {scan.error}"
    else:
        reason = scan.error or "it stands out from earlier scans; see `audit drift`"
    names = "id", "state", "patient_id", "patient_name", "protocol"
    return {name: getattr(scan, name) for name in names} | {
        "error": reason,
        "holds": [
            {"code": h.code, "detail": h.detail, "destination": h.destination, "actions": h.actions}
            for h in holds
        ],
    }


def _print(now: Status, waiting: list[Json], errors: dict[str, str | None]) -> None:
    rows = [("Node", "running" if now.running else "not running")]
    rows += [("Problem", problem) for problem in now.problems]
    free, total = now.disk_free_bytes / 1e9, now.disk_total_bytes / 1e9
    rows.append(("Disk", f"{free:.1f} GB free of {total:.1f} GB"))
    counts = ", ".join(f"{count} {state}" for state, count in now.scans.items() if count)
    rows.append(("Scans", counts or ("none" if now.scans else "unknown")))
    if now.scans.get(State.QUEUED):
        rows.append(("Queue", f"the oldest scan has waited {now.oldest_queued_seconds:.0f} s"))
    if now.awaiting_worklist:
        rows.append(("Worklist", f"{now.awaiting_worklist} scans wait for its answer"))
    if now.open_removals:
        where = "under a wrong patient or study may still be in a PACS"
        rows.append(("To remove", f"{now.open_removals} series {where}; see `scan removals`"))
    if now.outliers_last_day:
        rows.append(
            ("Drift", f"{plural(now.outliers_last_day, 'outlier')} in 24 hours; see `audit drift`")
        )
    print_table(rows)
    if now.destinations:
        print()
        queues = [
            (
                name,
                q.pending,
                q.failing,
                q.held,
                f"{q.oldest_pending_seconds:.0f} s",
                errors.get(name),
            )
            for name, q in now.destinations.items()
        ]
        print_table([("DESTINATION", "PENDING", "FAILING", "HELD", "OLDEST", "ERROR"), *queues])
    if waiting:
        print()
        table = [[row[name] for name in _COLUMNS.values()] for row in waiting]
        print_table([list(_COLUMNS), *table])
        if (more := now.needing_a_person - len(waiting)) > 0:
            print(f"and {more} more; see `audit list --needs-person`")
