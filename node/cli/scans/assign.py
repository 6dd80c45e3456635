"""`biasrecon scan assign`, and the removal of what went out under a former identity."""

import sys
from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Annotated

import typer

from adapters.pacs.worklist import Order
from node.actions import corrections
from node.actions.corrections import NeedsOverrideError, Proposal, Request
from node.actions.guards import Operator
from node.actions.removals import confirm, find_removals, open_removals
from node.cli.options import By, Config, ScanId
from node.cli.scans import operator_for
from node.errors import NodeError
from node.identity.coverage import exam_mates
from node.identity.exam import RecordedHeader, identity_from_json
from node.identity.requests import describe
from node.identity.settling import identity_row
from node.records.database import Database
from node.records.search import find_scan
from node.records.states import IdentityState
from node.records.tables import Removal, Scan
from node.settings.file import load_settings
from node.text import printable


class Sex(StrEnum):
    M = "M"
    F = "F"
    OTHER = "O"


def assign(
    scan_id: ScanId,
    config: Config,
    order: Annotated[
        str | None, typer.Option(help="Take the order with this accession number or study UID.")
    ] = None,
    patient_id: Annotated[str | None, typer.Option(help="Or type the patient's ID.")] = None,
    patient_name: Annotated[
        str | None, typer.Option("--patient-name", "--name", help="As Family^Given.")
    ] = None,
    birth_date: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d", "%Y%m%d"])] = None,
    sex: Annotated[Sex | None, typer.Option(case_sensitive=False)] = None,
    accession: Annotated[str | None, typer.Option(help="The accession number.")] = None,
    study_id: Annotated[str | None, typer.Option(help="The study's short ID.")] = None,
    study_uid: Annotated[str | None, typer.Option(help="Join this study in the PACS.")] = None,
    exam: Annotated[
        bool, typer.Option("--exam", help="Cover the exam's other scans too, and its later ones.")
    ] = False,
    override: Annotated[
        bool, typer.Option("--override", help="Accept details that contradict what is known.")
    ] = False,
    by: By = None,
) -> None:
    """Name or correct a scan's patient. With neither order nor details, show the candidates."""
    texts = {"patient_id": patient_id, "patient_name": patient_name, "sex": sex}
    texts |= {"accession": accession, "study_id": study_id, "study_uid": study_uid}
    typed: dict[str, object] = {
        key: text.strip() for key, text in texts.items() if text is not None
    }
    typed |= {"birth_date": birth_date.date()} if birth_date else {}
    if birth_date and birth_date > datetime.now():
        raise typer.BadParameter("the birth date lies in the future")
    if typed and order:
        raise typer.BadParameter("give --order or typed details, not both")
    if typed and not (typed.get("patient_id") and typed.get("patient_name")):
        raise typer.BadParameter("typed details need both --patient-id and --patient-name")

    operator = operator_for(config, by)
    if not (typed or order):
        _show_choices(operator, scan_id)
        return
    request = Request(order or "", typed, exam, override)
    try:
        done = corrections.assign(operator, scan_id, request)
    except NeedsOverrideError as error:
        raise NodeError(printable(f"{error}; if you are sure, add --override")) from None
    _show_outcome(operator.database, done)


def removals(config: Config) -> None:
    """List the series that a destination may still show under a wrong patient or study."""
    with Database(load_settings(config)).read() as session:
        tasks = open_removals(session)
    if tasks:
        _show_removals(tasks)
    else:
        print("Nothing waits to be removed.")


def confirm_removal(
    keys: Annotated[
        list[str], typer.Argument(metavar="ID...", help="Scans, or study or series UIDs.")
    ],
    config: Config,
    destination: Annotated[str | None, typer.Option(help="Needed if there are several.")] = None,
    by: By = None,
) -> None:
    """Confirm that a destination no longer shows images that went out under a former identity."""
    operator = operator_for(config, by)
    with operator.database.read() as session:
        numbers = [task.id for key in keys for task in find_removals(session, key, destination)]
    for task in confirm(operator, numbers):
        _say(f"Removed from {task.destination}: series {task.series.uid}")


def _show_choices(operator: Operator, scan_id: str) -> None:
    with operator.database.read() as session:
        scan = find_scan(session, scan_id)
        row, mates = identity_row(scan), exam_mates(session, scan)
    found = corrections.candidates(operator, scan.id)
    _warn_of(found.outage)
    arrival = f"{scan.received_at.astimezone():%Y-%m-%d %H:%M}"
    _say(f"Scan {scan.id} is {scan.state}. {arrival}, {scan.scanner}, {scan.protocol}")
    _say(f"Its header says: {describe(RecordedHeader.of(row).identity)}")
    if row.status == IdentityState.SETTLED:
        _say(f"Its patient, by the {row.source}: {describe(identity_from_json(row.identity))}")
    elif row.reason:
        _say(f"Its patient is open: {row.reason}")
    for mate in mates:
        _say(f"In the same exam (--exam): {mate.id}, {mate.state}, {mate.protocol}")
    for one in found.orders:
        _say(f"Order for {_when(one.order)}: {describe(one.order.identity)}")
        if one.differences:
            _say(f"  Differs from the header in: {', '.join(d.field for d in one.differences)}")
    if found.orders:
        print("Take an order with --order and its accession number or study UID.")
    print("Type a patient with --patient-id ID --patient-name Family^Given.")


def _show_outcome(database: Database, done: Proposal) -> None:
    _warn_of(done.outage)
    _say(f"Patient: {describe(done.identity)}")
    with database.read() as session:
        scans = [session.get_one(Scan, key) for key in done.covered]
        mates = [mate.id for mate in exam_mates(session, scans[0])]
        others = [session.get_one(Scan, key) for key in done.others if key not in mates]
        tasks = open_removals(session, done.covered)
    for scan in scans:
        _say(f"Scan {scan.id} is {scan.state}" + (f": {scan.error}" if scan.error else ""))
    if left := [key for key in mates if key not in done.covered]:
        _say(f"The same command with --exam also covers: {', '.join(left)}")
    for scan in others:
        _say(f"Check scan {scan.id} too: it may be of the same exam, and is {scan.state}")
    if tasks:
        _show_removals(tasks)


def _show_removals(tasks: Sequence[Removal]) -> None:
    print("These went out under a former identity. Have them removed:")
    for task in tasks:
        series = task.series
        patient = f"{task.patient_name}, ID {task.patient_id}"
        _say(f"  from {task.destination}: series {series.uid} in study {series.study_uid}")
        _say(
            f"    scan {series.scan_id}, {series.description}, up to {series.image_count} images, "
            f"under {'the pseudonym of ' if series.deidentified_for else ''}{patient}"
        )
        if task.note_sent_at:
            print("    It has stored a rejection note. Check that it hides the images.")
        elif task.note_error:
            _say(f"    Its rejection note waits: {task.note_error}")
    print("Then run `biasrecon scan confirm-removal` with the scan, study or series.")


def _when(order: Order) -> str:
    start = f"{order.start:%Y-%m-%d %H:%M}" if order.start else str(order.day or "no date")
    return f"{start} ({order.status.lower()})" if order.status else start


def _warn_of(outage: str | None) -> None:
    if outage:
        print(printable(f"warning: the worklist cannot be asked now: {outage}"), file=sys.stderr)


def _say(line: str) -> None:
    print(printable(line))
