"""Sends a destination a rejection note for each series that it should no longer show."""

import logging
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path

from pydicom import dcmread
from sqlalchemy import select
from sqlalchemy.orm import joinedload

from adapters.dicom.rejection import REJECTION_NOTE, rejection_note
from adapters.pacs.peer import PeerError
from node.errors import DamagedError, NodeError
from node.peers import send_files
from node.records.columns import now
from node.records.database import Database
from node.records.events import record
from node.records.images import read_checked
from node.records.tables import Removal, Series
from node.settings.delivery import Destination
from node.settings.file import Settings
from node.stage import Backoff
from recon_core.files import write_durably

NOTE_FILE = "rejection-note.dcm"

log = logging.getLogger(__name__)


class Rejecter:
    """Run it in the thread that sends the destination's images, so no note overtakes an image."""

    def __init__(self, settings: Settings, database: Database, destination: Destination) -> None:
        self._settings, self._database, self._destination = settings, database, destination
        self._backoff = Backoff()

    def step(self) -> None:
        """Send the notes that are still owed. Those that fail are tried again, ever more rarely."""
        if not self._destination.rejection_notes or not self._backoff.is_over:
            return
        owed = select(Removal).filter_by(
            destination=self._destination.name, note_sent_at=None, confirmed_at=None
        )
        owed = owed.options(joinedload(Removal.series).selectinload(Series.images))
        with self._database.read() as session:
            tasks = session.scalars(
                owed.order_by(Removal.note_error.is_not(None), Removal.id)
            ).all()
        has_failed = False
        for task in tasks:
            try:
                self._record_success(task, self._send(task.series))
            except (PeerError, NodeError, OSError) as error:
                has_failed = True
                self._record_failure(task, str(error))
                if isinstance(error, PeerError):  # The images must not wait for each time-out.
                    break
        if has_failed:
            self._backoff.begin()
        else:
            self._backoff = Backoff()

    def _send(self, series: Series) -> str:
        """Gives the note's UID."""
        if self._destination.deidentified and not series.deidentified_for:
            raise NodeError("it would name the patient to a destination that is now de-identified")
        note = _note(self._settings.data_dir / series.folder, series)
        files = iter([(dcmread(BytesIO(note)).SOPInstanceUID, note)])
        answers = send_files(self._settings, self._destination, files, REJECTION_NOTE)
        with closing(answers):
            [answer] = answers
        if not answer.is_stored:
            raise NodeError(f"the PACS answered {answer.meaning}")
        return answer.uid

    def _record_success(self, seen: Removal, uid: str) -> None:
        with self._database.write() as session:
            task = session.get_one(Removal, seen.id)
            task.note_sent_at, task.note_error = now(), None
            data = {"destination": task.destination, "series_uid": seen.series.uid, "note_uid": uid}
            record(session, seen.series.scan_id, "rejection note stored", data)

    def _record_failure(self, seen: Removal, reason: str) -> None:
        if reason == seen.note_error:
            return
        log.warning("a rejection note for %s waits: %s", seen.destination, reason)
        with self._database.write() as session:
            session.get_one(Removal, seen.id).note_error = reason


def _note(folder: Path, series: Series) -> bytes:
    """Written once, from any of the series' files that is still whole."""
    path = folder / NOTE_FILE
    if not path.exists():
        uids = [image.uid for image in series.images]
        write_durably(path, rejection_note(_whole_image(folder, series), uids))
    return path.read_bytes()


def _whole_image(folder: Path, series: Series) -> bytes:
    for image in series.images:
        with suppress(DamagedError):
            return read_checked(folder / image.file, image.sha256)
    raise NodeError("the files that were sent are missing or changed")
