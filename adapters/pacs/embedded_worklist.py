"""A small Modality Worklist on loopback, for the demo."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Self

from pydicom import Dataset
from pynetdicom import evt

from adapters.dicom import text
from adapters.dicom.attributes import dataset_of
from adapters.pacs.association import application_entity
from adapters.pacs.worklist import WORKLIST
from adapters.scan import Identity

_PENDING = 0xFF00


class EmbeddedWorklist:
    """Offers an MR order for each patient and time, for the length of a `with`.

    It matches on the patient ID and the accession number alone.
    """

    host = "127.0.0.1"
    ae_title = "DEMO_WORKLIST"

    def __init__(self, orders: Sequence[tuple[Identity, datetime]]) -> None:
        self.orders = orders
        self._entity = application_entity(self.ae_title)
        self._entity.add_supported_context(WORKLIST)

    def __enter__(self) -> Self:
        handlers: list[evt.EventHandlerType] = [(evt.EVT_C_FIND, self._find)]
        server = self._entity.start_server((self.host, 0), block=False, evt_handlers=handlers)
        assert server
        self.port = server.server_address[1]
        return self

    def __exit__(self, *_: object) -> None:
        self._entity.shutdown()

    def _find(self, event: evt.Event) -> Iterator[tuple[int, Dataset]]:
        query = event.identifier
        for match in (_match(*order) for order in self.orders):
            keys = "PatientID", "AccessionNumber"
            if all(query.get(key) in (None, "", match.get(key)) for key in keys):
                yield _PENDING, match


def _match(identity: Identity, start: datetime) -> Dataset:
    step = {
        "Modality": "MR",
        "ScheduledProcedureStepStartDate": text.day(start.date()),
        "ScheduledProcedureStepStartTime": f"{start:%H%M%S}",
        "ScheduledProcedureStepStatus": "SCHEDULED",
    }
    return dataset_of(
        {
            "SpecificCharacterSet": "ISO_IR 192",
            "PatientID": identity.patient_id,
            "PatientName": identity.patient_name,
            "PatientBirthDate": text.day(identity.birth_date),
            "PatientSex": identity.sex,
            "AccessionNumber": identity.accession,
            "StudyInstanceUID": identity.study_uid,
            "RequestedProcedureDescription": identity.study_description,
            "ScheduledProcedureStepSequence": [dataset_of(step)],
        }
    )
