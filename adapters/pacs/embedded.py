"""A small PACS and a small Modality Worklist on loopback, for the demo."""

import threading
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Self

from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage
from pynetdicom import evt

from adapters.dicom import text
from adapters.dicom.attributes import dataset_of
from adapters.dicom.uids import is_uid
from adapters.pacs.association import application_entity
from adapters.pacs.commitment import COMMITMENT, INSTANCE, VERIFICATION, references
from adapters.pacs.worklist import WORKLIST
from adapters.scan import Identity

_UNREADABLE, _NOT_FOUND = 0xC000, 0x0112

_PENDING = 0xFF00


class _Embedded:
    """Serves on a free port for the length of a `with`."""

    host = "127.0.0.1"
    ae_title: str

    def __init__(self, *handlers: evt.EventHandlerType) -> None:
        self._entity, self._handlers = application_entity(self.ae_title), list(handlers)

    def __enter__(self) -> Self:
        server = self._entity.start_server((self.host, 0), block=False, evt_handlers=self._handlers)
        assert server
        self.port = server.server_address[1]
        return self

    def __exit__(self, *_: object) -> None:
        self._entity.shutdown()


class EmbeddedPacs(_Embedded):
    """Keeps each MR image as `folder`/SERIES_UID/IMAGE_UID.dcm, and commits to it."""

    ae_title = "DEMO_PACS"

    def __init__(self, folder: Path) -> None:
        super().__init__((evt.EVT_C_STORE, self.store), (evt.EVT_N_ACTION, self.commit))
        self.folder = folder
        for sop_class in (VERIFICATION, COMMITMENT):
            self._entity.add_supported_context(sop_class)
        self._entity.add_supported_context(MRImageStorage, ExplicitVRLittleEndian)

    def store(self, event: evt.Event) -> int:
        series, image = event.dataset.SeriesInstanceUID, event.dataset.SOPInstanceUID
        if not (is_uid(series) and is_uid(image)):
            return _UNREADABLE
        (self.folder / series).mkdir(parents=True, exist_ok=True)
        (self.folder / series / f"{image}.dcm").write_bytes(event.encoded_dataset())
        return 0

    def commit(self, event: evt.Event) -> tuple[int, None]:
        """Report on the same association, as soon as the answer to the request has left."""
        report = self._report(event.action_information)
        arguments = report, 2 if "FailedSOPSequence" in report else 1, COMMITMENT, INSTANCE
        sender = threading.Thread(target=event.assoc.send_n_event_report, args=arguments)
        event.assoc.bind(evt.EVT_PDU_SENT, lambda _: None if sender.ident else sender.start())
        return 0, None

    def _report(self, request: Dataset) -> Dataset:
        asked = {item.ReferencedSOPInstanceUID for item in request.ReferencedSOPSequence}
        kept = asked & {path.stem for path in self.folder.glob("*/*.dcm")}
        return dataset_of(
            {
                "TransactionUID": request.TransactionUID,
                "ReferencedSOPSequence": references(kept) or None,
                "FailedSOPSequence": references(asked - kept, FailureReason=_NOT_FOUND) or None,
            }
        )


class EmbeddedWorklist(_Embedded):
    """Offers an MR order for each patient and time. It matches on ID and accession number alone."""

    ae_title = "DEMO_WORKLIST"

    def __init__(self, orders: Sequence[tuple[Identity, datetime]]) -> None:
        super().__init__((evt.EVT_C_FIND, self._find))
        self.orders = orders
        self._entity.add_supported_context(WORKLIST)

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
