"""The worklist's orders that a scan could belong to."""

from datetime import date

from pydantic import TypeAdapter

from adapters.dicom.text import check_identity
from adapters.pacs.worklist import Order, find_orders
from adapters.scan import Identity, RefusedError
from node.identity.header import Header
from node.peers import dicom_peer
from node.settings.file import Settings

ORDERS = TypeAdapter(list[Order])


def candidates(settings: Settings, header: Header) -> list[Order]:
    """The orders of the scan's patient ID or, without one, those of its day. Raises PeerError."""
    patient_id = header.identity.patient_id
    return ask(settings, patient_id=patient_id, day=None if patient_id else header.day)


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
    peer = dicom_peer(settings, settings.worklist)
    return find_orders(peer, patient_id=patient_id, accession=accession, day=day)
