"""A small PACS on loopback, for the demo. It stores MR images and commits to them."""

import threading
from pathlib import Path
from typing import Self

from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage
from pynetdicom import AE, evt
from pynetdicom.sop_class import Verification

from adapters.dicom.attributes import dataset_of
from adapters.dicom.uids import is_uid
from adapters.pacs.commitment import COMMITMENT, INSTANCE, references

_UNREADABLE, _NOT_FOUND = 0xC000, 0x0112


class EmbeddedPacs:
    """Keeps each image as `folder`/SERIES_UID/IMAGE_UID.dcm, for the length of a `with`."""

    host = "127.0.0.1"
    ae_title = "DEMO_PACS"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._entity = AE(self.ae_title)
        for sop_class in (Verification, COMMITMENT):
            self._entity.add_supported_context(sop_class)
        self._entity.add_supported_context(MRImageStorage, ExplicitVRLittleEndian)

    def __enter__(self) -> Self:
        handlers: list[evt.EventHandlerType] = [
            (evt.EVT_C_STORE, self.store),
            (evt.EVT_N_ACTION, self.commit),
        ]
        server = self._entity.start_server((self.host, 0), block=False, evt_handlers=handlers)
        assert server
        self.port = server.server_address[1]
        return self

    def __exit__(self, *_: object) -> None:
        self._entity.shutdown()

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
