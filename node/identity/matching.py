"""When a header, or a header and a worklist, say for certain whose scan it is."""

from collections.abc import Sequence
from dataclasses import replace

from adapters.scan import Identity
from node.errors import NodeError
from node.identity.names import name_parts


class DoubtError(NodeError):
    """A person must decide. The message gives the reason, and no patient data."""


def from_header(header: Identity) -> Identity:
    if not header.patient_id:
        raise DoubtError("the scan names no patient ID")
    if not name_parts(header.patient_name):
        raise DoubtError("the scan has a patient ID but no patient's name")
    return header


def from_orders(header: Identity, orders: Sequence[Identity]) -> Identity:
    """The one order among `orders`, all for the header's patient ID, that fits the header."""
    fitting = [order for order in orders if header.accession in ("", order.accession)]
    keys = "patient ID and accession number" if header.accession else "patient ID"
    if len(fitting) != 1:
        count = f"{len(fitting)} orders" if fitting else "no order"
        raise DoubtError(f"the worklist has {count} for the scan's {keys}")
    [order] = fitting
    if not name_parts(order.patient_name):
        raise DoubtError("the worklist's order has no patient's name")
    if clash := _clash(header, order):
        raise DoubtError(f"the worklist's order has another {clash} than the scan")
    return with_order(header, order)


def with_order(header: Identity, order: Identity) -> Identity:
    """The order's patient and study, with what only the scanner knows."""
    return replace(
        order,
        study_uid=order.study_uid or header.study_uid * (header.patient_id == order.patient_id),
        study_date=header.study_date,
        study_time=header.study_time,
        weight_kg=header.weight_kg,
        height_m=header.height_m,
    )


def _clash(header: Identity, order: Identity) -> str | None:
    pairs = {
        "birth date": (header.birth_date, order.birth_date),
        "sex": tuple(sex if sex in ("M", "F") else "" for sex in (header.sex, order.sex)),
        "issuer of the patient ID": (header.issuer, order.issuer),
        "study UID": (header.study_uid, order.study_uid),
    }
    for label, (ours, theirs) in pairs.items():
        if ours and theirs and ours != theirs:
            return label
    typed, ordered = (set(name_parts(side.patient_name)) for side in (header, order))
    # One slip in an ID finds a stranger's order, so a name that differs needs other evidence.
    misspelt = header.birth_date and order.birth_date and typed & ordered
    agrees = typed <= ordered or ordered <= typed or misspelt or header.accession
    return None if agrees else "patient's name"
