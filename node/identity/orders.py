"""The worklist's orders that a scan could belong to."""

from pydantic import TypeAdapter

from adapters.dicom.text import check_identity
from adapters.pacs.worklist import Order, find_orders
from adapters.scan import Identity, RefusedError
from node.delivery.peers import dicom_peer
from node.identity.header import Header
from node.settings.file import Settings

ORDERS = TypeAdapter(list[Order])


def candidates(settings: Settings, header: Header) -> list[Order]:
    """The orders of the scan's patient ID or, without one, those of its day. Raises PeerError."""
    patient_id = header.identity.patient_id
    try:
        check_identity(Identity(patient_id))
    except RefusedError:
        return []
    if settings.worklist is None:
        return []
    peer = dicom_peer(settings, settings.worklist)
    return find_orders(peer, patient_id=patient_id, day=None if patient_id else header.day)
