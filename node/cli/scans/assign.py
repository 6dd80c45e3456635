"""`biasrecon scan assign`: names or corrects the patient of a scan."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from enum import StrEnum
from typing import Annotated

import typer

from adapters.dicom.text import SHORT, check_identity
from adapters.pacs.peer import PeerError
from adapters.pacs.worklist import Order
from adapters.scan import Identity
from node.actions import corrections
from node.cli.options import By, Config, ScanId, actor
from node.errors import NodeError
from node.identity.exam import Header, identity_from_json
from node.identity.matching import with_order
from node.identity.names import are_strangers
from node.identity.resolver import ORDERS, ask, candidates
from node.identity.settling import identity_row
from node.records.database import Database
from node.records.search import find_scan
from node.records.tables import Delivery, Scan, ScanIdentity
from node.settings.file import Settings, load_settings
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
    exam: Annotated[bool, typer.Option("--exam", help="Cover the exam's other scans too.")] = False,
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

    settings = load_settings(config)
    database = Database(settings)
    with database.read() as session:
        scan = find_scan(session, scan_id)
        row, mates = identity_row(scan), corrections.exam_mates(session, scan)
    if not (typed or order):
        _show(scan, row, _orders(settings, row), mates)
        return
    chosen = _choose(settings, row, order, override) if order else None
    if patient_id and patient_name and not override:
        _check_against_worklist(settings, patient_id.strip(), patient_name)

    with database.write() as session:
        scan = session.get_one(Scan, scan.id)
        scans = [scan, *corrections.exam_mates(session, scan) * exam]
        identity = chosen or corrections.typed_identity(session, scan, typed)
        stale = corrections.assign(session, settings, scans, identity, actor(by), override)
        removals = [_removal(delivery) for delivery in stale]
    print(f"Patient: {_describe(identity)}")
    for one in scans:
        print(printable(f"Scan {one.id} is {one.state}" + (f": {one.error}" if one.error else "")))
    if mates and not exam:
        print(f"The same command with --exam also covers: {', '.join(mate.id for mate in mates)}")
    if removals:
        print("These went out under the former identity. Have them removed:", *removals, sep="\n")


@contextmanager
def _asking_the_worklist() -> Iterator[None]:
    """An operator must be able to go on while the worklist is away."""
    try:
        yield
    except PeerError as error:
        print(f"warning: the worklist cannot be asked now: {error}", file=sys.stderr)


def _orders(settings: Settings, row: ScanIdentity, accession: str = "") -> list[Order]:
    """The orders that are on the worklist now, and those that were when the scan arrived."""
    orders = ORDERS.validate_python(row.candidates)
    header = Header.of(row)
    with _asking_the_worklist():
        if accession:
            orders += ask(settings, accession=accession)
        else:
            own = candidates(settings, header) if header.identity.patient_id else []
            orders += own or ask(settings, day=header.day)
    newest = {one.identity.study_uid or one.identity: one for one in orders}
    return sorted(newest.values(), key=lambda one: one.scheduled)


def _choose(settings: Settings, row: ScanIdentity, key: str, override: bool) -> Identity:
    """One slip in an accession number finds a stranger's order, so the names are compared."""
    key = key.strip()
    is_accession = len(key.encode()) <= SHORT
    check_identity(Identity(accession=key) if is_accession else Identity(study_uid=key))
    orders = (one.identity for one in _orders(settings, row, key if is_accession else ""))
    found = [one for one in orders if key and key in (one.accession, one.study_uid)]
    if len(found) > 1:
        raise NodeError(f"{len(found)} orders have the accession number {key}; give the study UID")
    if not found:
        raise NodeError(f"no order is known as {key}; leave out --order to see the candidates")
    header, [order] = Header.of(row).identity, found
    if are_strangers(header.patient_name, order.patient_name) and not override:
        raise NodeError(
            f"that order is for {_describe(order)}, but the scan's header says "
            f"{_describe(header)}; if the order is the right one, add --override"
        )
    return with_order(header, order)


def _check_against_worklist(settings: Settings, patient_id: str, name: str) -> None:
    """One slip in an ID would file the scan in a stranger's record."""
    with _asking_the_worklist():
        for order in ask(settings, patient_id=patient_id):
            if are_strangers(name, order.identity.patient_name):
                raise NodeError(
                    f"the worklist has that ID for {_describe(order.identity)}; "
                    "if your details are the right ones, add --override"
                )


def _show(scan: Scan, row: ScanIdentity, orders: Sequence[Order], mates: Sequence[Scan]) -> None:
    arrival = f"{scan.received_at.astimezone():%Y-%m-%d %H:%M}"
    print(printable(f"Scan {scan.id} is {scan.state}. {arrival}, {scan.scanner}, {scan.protocol}"))
    print(f"Its header says: {_describe(Header.of(row).identity)}")
    if row.status == "settled":
        print(f"Its patient, by the {row.source}: {_describe(identity_from_json(row.identity))}")
    elif row.reason:
        print(f"Its patient is open: {row.reason}")
    for mate in mates:
        print(printable(f"In the same exam (--exam): {mate.id}, {mate.state}, {mate.protocol}"))
    for one in orders:
        print(printable(f"Order for {one.scheduled}: {_describe(one.identity)}"))
    if orders:
        print("Take an order with --order and its accession number or study UID.")
    print("Type a patient with --patient-id ID --patient-name Family^Given.")


def _describe(identity: Identity) -> str:
    labelled = {
        "": identity.patient_name,
        "ID ": identity.patient_id,
        "born ": identity.birth_date,
        "sex ": identity.sex,
        "accession ": identity.accession,
        "for ": identity.study_description,
        "study ": identity.study_uid,
    }
    parts = [f"{label}{value}" for label, value in labelled.items() if value]
    return printable(", ".join(parts) or "no patient")


def _removal(delivery: Delivery) -> str:
    series = delivery.series
    confirmed = sum(image.state != "pending" for image in delivery.images)
    return (
        f"  from {delivery.destination}: series {series.uid} in study {series.study_uid} "
        f"({series.description}; {confirmed} of {series.image_count} images confirmed stored)"
    )
