"""The orders that a scan could belong to: those on the worklist, and those that have left it."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy.orm import Session

from adapters.dicom.text import check_identity
from adapters.pacs.peer import PeerError
from adapters.pacs.worklist import Order, find_orders
from adapters.scan import Identity, RefusedError
from node.identity.exam import Header, relatives
from node.peers import dicom_peer
from node.records.tables import ScanIdentity
from node.settings.file import Settings

ORDERS = TypeAdapter(list[Order])
Query = Mapping[str, Any]
"""The keywords of one call of `ask`."""


def ask(
    settings: Settings, *, patient_id: str = "", accession: str = "", day: date | None = None
) -> list[Order]:
    """The orders with these values. There are none without a worklist. Raises PeerError."""
    try:
        check_identity(Identity(patient_id, accession=accession))
    except RefusedError:
        return []
    if settings.worklist is None:
        return []
    return find_orders(
        dicom_peer(settings, settings.worklist),
        patient_id=patient_id,
        accession=accession,
        day=day,
        character_set=settings.worklist.character_set,
    )


def queries_for(header: Header) -> list[Query]:
    """For the orders of the scan's patient ID, if it has one, and for those of its day."""
    by_id = [{"patient_id": header.patient_id}] if header.patient_id else []
    return [*by_id, {"day": header.day}]


def remembered_orders(session: Session, row: ScanIdentity) -> list[Order]:
    """What the worklist answered when the scan, or another of its exam, arrived."""
    rows = [*(other for _, other in relatives(session, row)), row]
    return _newest([ORDERS.validate_python(one.candidates) for one in rows])


def gather(
    settings: Settings, remembered: Sequence[Order], queries: Sequence[Query]
) -> tuple[list[Order], str | None]:
    """The worklist's answers with the remembered orders, and why it could not be asked, if so."""
    listed: list[Order] = []
    outage = None
    try:
        for query in queries:
            listed += ask(settings, **query)
    except PeerError as error:
        outage = str(error)
    return _newest([remembered, listed]), outage


def _newest(answers: Sequence[Sequence[Order]]) -> list[Order]:
    """Each order as the last answer that has it gives it."""
    orders: list[Order] = []
    for answer in answers:
        renewed = set(map(_key, answer))
        orders = [order for order in orders if _key(order) not in renewed]
        orders += dict.fromkeys(answer)
    return orders


def _key(order: Order) -> tuple[str, ...]:
    identity = order.identity
    if identity.study_uid:
        return identity.study_uid, identity.accession
    return identity.patient_id, identity.accession, identity.study_id
