"""Modality Worklist queries."""

import re
from dataclasses import dataclass
from datetime import date, datetime

from pydicom import Dataset, config
from pydicom.charset import convert_encodings
from pydicom.multival import MultiValue

from adapters.dicom import text
from adapters.dicom.attributes import dataset_of
from adapters.pacs.association import Association
from adapters.pacs.peer import MALFORMED, Peer, PeerError
from adapters.scan import Identity

WORKLIST = "1.2.840.10008.5.1.4.31"
MAX_ORDERS = 2000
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
_DESCRIPTIVE = "study_description", "referring_physician"
# What a wrong character set leaves behind: substitutes, or UTF-8 that was read as Latin-1.
_GARBLED = re.compile("[\ufffd\x80-\x9f]|[\xc2-\xef][\xa0-\xbf]")


@dataclass(frozen=True)
class Order:
    """One step of a requested procedure.

    Attributes:
        scheduled: Its date and time as the worklist gave them, such as "20260314 0930".
        status: Such as SCHEDULED or COMPLETED. Many worklists give none.
        is_legible: False if the name or an identifier may be read in the wrong character set.
    """

    identity: Identity
    scheduled: str
    status: str = ""
    is_legible: bool = True

    @property
    def day(self) -> date | None:
        return _day(self.scheduled.partition(" ")[0])

    @property
    def start(self) -> datetime | None:
        try:
            return datetime.strptime(self.scheduled, "%Y%m%d %H%M")
        except ValueError:
            return None

    @property
    def is_cancelled(self) -> bool:
        return self.status in ("CANCELED", "CANCELLED", "DISCONTINUED")

    @property
    def is_completed(self) -> bool:
        return self.status in ("COMPLETED", "DEPARTED")


def find_orders(
    peer: Peer,
    *,
    patient_id: str = "",
    accession: str = "",
    day: date | None = None,
    character_set: str | None = None,
) -> list[Order]:
    """The steps of the MR orders that have exactly the given values.

    Args:
        character_set: Reads the replies in this set, such as "ISO_IR 100", whatever they declare.

    Raises:
        PeerError: The query failed, which says nothing about whether there is an order.
    """
    step = {
        "Modality": "MR",
        "ScheduledProcedureStepStartDate": text.day(day),
        "ScheduledProcedureStepStartTime": "",
        "ScheduledProcedureStepStatus": "",
    }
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
            matches = _find(peer, dataset_of(query))
            orders = [order for match in matches for order in _orders(match, character_set)]
        except MALFORMED as error:
            raise PeerError("the worklist sent an order that cannot be read") from error
    # A server may ignore a filter, or case, and takes * and ? for wildcards.
    return [
        order
        for order in dict.fromkeys(orders)
        if patient_id in ("", order.identity.patient_id)
        and accession in ("", order.identity.accession)
        and day in (None, order.day)
    ]


def _find(peer: Peer, query: Dataset) -> list[Dataset]:
    matches = []
    with Association(peer, WORKLIST) as association:
        for response, match in association.send_c_find(query, WORKLIST, priority=0):
            if response.Status in _PENDING:
                if match is None:
                    raise PeerError("the worklist sent an order that cannot be read")
                matches.append(match)
            if len(matches) > MAX_ORDERS:
                raise PeerError(f"the worklist sent more than {MAX_ORDERS} orders for one query")
    if response.Status:
        raise PeerError(f"the worklist ended the query with status {response.Status:04X}")
    return matches


def _orders(match: Dataset, character_set: str | None) -> list[Order]:
    if character_set:
        encodings = convert_encodings(character_set.split("\\"))
        is_implicit, is_little_endian = match.original_encoding
        match.set_original_encoding(is_implicit, is_little_endian, encodings)
    is_declared = bool(character_set or _text(match, "SpecificCharacterSet"))
    values = {field: _text(match, keyword) for field, keyword in _KEYWORDS.items()}
    values["sex"] = values["sex"].upper()
    illegible = {
        field
        for field, value in values.items()
        if not (is_declared or value.isascii()) or _GARBLED.search(value)
    }
    values |= dict.fromkeys(illegible.intersection(_DESCRIPTIVE), "")
    birth_date = _day(_text(match, "PatientBirthDate"))
    identity = Identity(birth_date=birth_date, **values)  # type: ignore[arg-type]
    return [
        Order(
            identity,
            _scheduled(step),
            _text(step, "ScheduledProcedureStepStatus").upper(),
            is_legible=illegible.issubset(_DESCRIPTIVE),
        )
        for step in match.get("ScheduledProcedureStepSequence") or [Dataset()]
        if _text(step, "Modality") in ("", "MR")
    ]


def _scheduled(step: Dataset) -> str:
    clock = _text(step, "ScheduledProcedureStepStartTime").replace(":", "")[:4]
    return f"{_text(step, 'ScheduledProcedureStepStartDate')} {clock}".strip()


def _day(value: str) -> date | None:
    """Older systems write 1980.02.29."""
    try:
        return date.fromisoformat(value.replace(".", ""))
    except ValueError:
        return None


def _text(dataset: Dataset, keyword: str) -> str:
    value = dataset.get(keyword) or ""
    return ("\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)).strip()
