"""The orders that a scan could belong to: those on the worklist, and those that have left it."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from pydantic import TypeAdapter

from adapters.dicom.text import check_identity
from adapters.pacs.peer import PeerError
from adapters.pacs.worklist import Order, find_orders
from adapters.scan import Identity, RefusedError
from node.identity.exam import RecordedHeader
from node.peers import dicom_peer
from node.records.tables import ScanIdentity
from node.settings.file import Settings

_ORDERS = TypeAdapter(list[Order])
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


def queries_for(header: RecordedHeader) -> list[Query]:
    """For the orders of the scan's patient ID, if it has one, and for those of its day."""
    by_id = [{"patient_id": header.patient_id}] if header.patient_id else []
    return [*by_id, {"day": header.day}]


def remember(row: ScanIdentity, orders: Sequence[Order]) -> None:
    """Keep the worklist's answer, beside the earlier ones."""
    row.candidates = _ORDERS.dump_python(_newest([remembered([row]), orders]), mode="json")


def remembered(rows: Sequence[ScanIdentity]) -> list[Order]:
    """What the worklist has answered for these scans."""
    return _newest([_ORDERS.validate_python(row.candidates) for row in rows])


def departed(earlier: Sequence[Order], listed: Sequence[Order]) -> list[Order]:
    """Those of the earlier orders that are not listed any more."""
    keys = set(map(_key, listed))
    return [order for order in earlier if _key(order) not in keys]


def gather(
    settings: Settings, earlier: Sequence[Order], queries: Sequence[Query]
) -> tuple[list[Order], str | None]:
    """The worklist's answers with the earlier orders, and why it could not be asked, if so."""
    listed: list[Order] = []
    outage = None
    try:
        for query in queries:
            listed += ask(settings, **query)
    except PeerError as error:
        outage = str(error)
    return _newest([earlier, listed]), outage


def _newest(answers: Sequence[Sequence[Order]]) -> list[Order]:
    """Each order as the last answer that has it gives it."""
    orders: list[Order] = []
    for answer in answers:
        orders = [*departed(orders, answer), *dict.fromkeys(answer)]
    return orders


def _key(order: Order) -> tuple[str, ...]:
    identity = order.identity
    if identity.study_uid:
        return identity.study_uid, identity.accession
    return identity.patient_id, identity.accession, identity.study_id
