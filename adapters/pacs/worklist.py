"""Modality Worklist queries."""

from dataclasses import dataclass
from datetime import date

from pydicom import Dataset, config
from pydicom.multival import MultiValue

from adapters.dicom import text
from adapters.dicom.attributes import dataset_of
from adapters.pacs.association import Association
from adapters.pacs.peer import MALFORMED, Peer, PeerError
from adapters.scan import Identity

WORKLIST = "1.2.840.10008.5.1.4.31"
MOST_ORDERS = 2000
_PENDING = 0xFF00, 0xFF01
_KEYWORDS = {
    "patient_id": "PatientID",
    "patient_name": "PatientName",
    "sex": "PatientSex",
    "issuer": "IssuerOfPatientID",
    "accession": "AccessionNumber",
    "study_uid": "StudyInstanceUID",
    "study_id": "RequestedProcedureID",
    "study_description": "RequestedProcedureDescription",
    "referring_physician": "ReferringPhysicianName",
}


@dataclass(frozen=True)
class Order:
    """A requested procedure. `scheduled` is the date and time as the worklist gave them."""

    identity: Identity
    scheduled: str


def find_orders(
    peer: Peer, *, patient_id: str = "", accession: str = "", day: date | None = None
) -> list[Order]:
    """The MR orders that have exactly the given values. Steps of one order count once.

    Raises:
        PeerError: The query failed, which says nothing about whether there is an order.
    """
    step = {"Modality": "MR", "ScheduledProcedureStepStartTime": ""}
    step["ScheduledProcedureStepStartDate"] = text.day(day)
    query = dict.fromkeys(_KEYWORDS.values(), "") | {
        "SpecificCharacterSet": None if (patient_id + accession).isascii() else "ISO_IR 192",
        "PatientID": patient_id,
        "AccessionNumber": accession,
        "PatientBirthDate": "",
        "ScheduledProcedureStepSequence": [dataset_of(step)],
    }
    # pydicom's warnings about a faulty value quote it, and these values name patients.
    with config.disable_value_validation():
        try:
            orders = [order for match in _find(peer, dataset_of(query)) if (order := _order(match))]
        except MALFORMED as error:
            raise PeerError("the worklist sent an order that cannot be read") from error
    # A server may ignore a filter, or case, and takes * and ? for wildcards.
    return list(
        {
            order.identity: order
            for order in orders
            if patient_id in ("", order.identity.patient_id)
            and accession in ("", order.identity.accession)
        }.values()
    )


def _find(peer: Peer, query: Dataset) -> list[Dataset]:
    matches = []
    with Association(peer, WORKLIST) as association:
        for response, match in association.send_c_find(query, WORKLIST, priority=0):
            if response.Status in _PENDING:
                if match is None:
                    raise PeerError("the worklist sent an order that cannot be read")
                matches.append(match)
            if len(matches) > MOST_ORDERS:
                raise PeerError(f"the worklist sent more than {MOST_ORDERS} orders for one query")
    if response.Status:
        raise PeerError(f"the worklist ended the query with status {response.Status:04X}")
    return matches


def _order(match: Dataset) -> Order | None:
    step = (match.get("ScheduledProcedureStepSequence") or [Dataset()])[0]
    if _text(step, "Modality") not in ("", "MR"):
        return None
    try:
        birth_date = date.fromisoformat(_text(match, "PatientBirthDate"))
    except ValueError:
        birth_date = None
    values = {field: _text(match, keyword) for field, keyword in _KEYWORDS.items()}
    start = _text(step, "ScheduledProcedureStepStartDate")
    start += " " + _text(step, "ScheduledProcedureStepStartTime")[:4]
    return Order(Identity(birth_date=birth_date, **values), start.strip())  # type: ignore[arg-type]


def _text(dataset: Dataset, keyword: str) -> str:
    value = dataset.get(keyword) or ""
    return ("\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)).strip()
