"""Works through one destination's queue, a series at a time."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import timedelta
from itertools import takewhile
from pathlib import Path
from threading import Event

from sqlalchemy import Row, select, update
from sqlalchemy.orm import Session

from adapters.pacs.peer import PeerError, RejectedError, UnreachableError
from adapters.pacs.store import Answer, Verdict
from node.errors import DamagedError, DatabaseError
from node.gate import refresh
from node.identity.settling import identity_row
from node.peers import send_files
from node.records.columns import now
from node.records.database import Database
from node.records.deliveries import (
    clear_failures,
    current_deliveries,
    due,
    hold,
    note,
    postpone,
    since,
)
from node.records.images import read_checked
from node.records.tables import Delivery, Image, ImageDelivery
from node.settings.delivery import Destination
from node.settings.file import Settings
from node.stage import describe_for_log
from recon_core.types import AI_METHODS

NO_ROOM_PATIENCE = timedelta(hours=1)
MAX_FAILURES = 5
_RECORD_EVERY_S = 1.0


class Sender:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        destination: Destination,
        stopping: Event,
        wake: Callable[[], None],
    ) -> None:
        self._settings, self._database, self._destination = settings, database, destination
        self._stopping, self._wake = stopping, wake

    def step(self) -> bool:
        """Send what the PACS lacks of the next series that is due. False if there is none."""
        with self._database.read() as session:
            delivery = session.scalar(due(self._destination.name, "pending").limit(1))
        if delivery is None:
            return False
        with self._database.write() as session:
            delivery = session.get_one(Delivery, delivery.id)
            refresh(session, self._settings, delivery.series.scan)
            if delivery.state != "pending":
                return True
            if identity_row(delivery.series.scan).status != "settled":
                postpone(session, delivery, "waiting for the worklist")
                return True
            delivery.attempts += 1  # From here on, a correction must assume that the PACS has it.
            series, images = delivery.series, _unsent(session, delivery)
            needed = [
                (self._settings.data_dir / one.series.folder / image.file, image.sha256)
                for one in (delivery, *_companions(delivery))
                for image in _unsent(session, one)
            ]
        try:
            for path, sha256 in needed:  # No part of a damaged series leaves.
                read_checked(path, sha256)
            self._send(delivery.id, self._settings.data_dir / series.folder, images)
        except (PeerError, DamagedError) as error:
            self._record(delivery.id, {}, error)
        except DatabaseError:
            raise
        except Exception as error:  # Whatever is wrong with this series must not stop the queue.
            cause = DamagedError(f"its files could not be sent: {describe_for_log(error)}")
            self._record(delivery.id, {}, cause)
        self._wake()
        return True

    def _send(self, delivery_id: int, folder: Path, images: Sequence[Row]) -> None:
        ids = {image.uid: image.id for image in images}
        wanted = takewhile(lambda _: self._is_pending(delivery_id), images)
        files = ((image.uid, read_checked(folder / image.file, image.sha256)) for image in wanted)
        heard: dict[int, Answer] = {}
        recorded_at = time.monotonic()
        try:
            with closing(send_files(self._settings, self._destination, files)) as answers:
                for answer in answers if images else ():
                    heard[ids[answer.uid]] = answer
                    if self._stopping.is_set():
                        break
                    if answer.is_stored and time.monotonic() - recorded_at > _RECORD_EVERY_S:
                        if not self._record(delivery_id, heard):
                            return
                        heard, recorded_at = {}, time.monotonic()
        finally:
            self._record(delivery_id, heard)

    def _is_pending(self, delivery_id: int) -> bool:
        """Asked before each image, so that a correction or a hold stops the very next one."""
        with self._database.read() as session:
            return session.scalar(select(Delivery.state).filter_by(id=delivery_id)) == "pending"

    def _record(
        self, delivery_id: int, heard: dict[int, Answer], error: Exception | None = None
    ) -> bool:
        """Write down the answers and what follows from them. False if the delivery has ended."""
        with self._database.write() as session:
            delivery = session.get_one(Delivery, delivery_id)
            _record_answers(session, delivery, heard)
            if delivery.state != "pending":
                return False
            if any(answer.is_stored for answer in heard.values()):
                clear_failures(delivery)
            if isinstance(error, UnreachableError) and not self._destination.url:
                delivery.attempts -= 1  # Without an association, no image has left.
            if error:
                _after_error(session, delivery, error)
            elif failures := [answer for answer in heard.values() if not answer.is_stored]:
                _after_failure(session, delivery, failures[0])
            elif not _unsent(session, delivery, limit=1):
                self._finish(session, delivery)
            refresh(session, self._settings, delivery.series.scan)
            return delivery.state == "pending"

    def _finish(self, session: Session, delivery: Delivery) -> None:
        clear_failures(delivery)
        delivery.state, delivery.delivered_at = "delivered", now()
        delivery.next_attempt_at = now() if self._destination.commitment else None
        note(session, delivery, "delivered", images=delivery.series.image_count)


def _companions(delivery: Delivery) -> list[Delivery]:
    """The deliveries of the conventional series, without which an AI series does not travel."""
    series = delivery.series
    return [
        other
        for other in current_deliveries(series.scan)
        if series.method in AI_METHODS and other.series.method not in AI_METHODS
        if (other.destination, other.series.label) == (delivery.destination, series.label)
    ]


def _unsent(session: Session, delivery: Delivery, limit: int | None = None) -> Sequence[Row]:
    images = select(Image.id, Image.uid, Image.file, Image.sha256).join(ImageDelivery)
    images = images.where(
        ImageDelivery.delivery_id == delivery.id, ImageDelivery.state == "pending"
    )
    return session.execute(images.order_by(ImageDelivery.image_id).limit(limit)).all()


def _record_answers(session: Session, delivery: Delivery, heard: dict[int, Answer]) -> None:
    rows = [
        {
            "delivery_id": delivery.id,
            "image_id": image_id,
            "state": "stored" if answer.is_stored else "pending",
            "status": answer.status,
            "detail": answer.comment or None,
            "updated_at": now(),
        }
        for image_id, answer in heard.items()
    ]
    if rows:
        session.execute(update(ImageDelivery), rows)
    if warnings := Counter(a.meaning for a in heard.values() if a.verdict == Verdict.WARNING):
        note(session, delivery, "stored with warnings", warnings=warnings)


def _after_error(session: Session, delivery: Delivery, error: Exception) -> None:
    if isinstance(error, RejectedError | DamagedError):
        hold(session, delivery, str(error))
        return
    waiting = [delivery]
    if isinstance(error, UnreachableError):  # Then the rest of the queue need not find out too.
        waiting = list(session.scalars(due(delivery.destination, "pending")))
    for one in waiting:
        one.no_room_since = None
        postpone(session, one, str(error))


def _after_failure(session: Session, delivery: Delivery, answer: Answer) -> None:
    if answer.verdict == Verdict.NO_ROOM:
        delivery.no_room_since = since(delivery.no_room_since)
        given_up = now() - delivery.no_room_since >= NO_ROOM_PATIENCE
    else:
        delivery.failures += 1
        given_up = answer.verdict == Verdict.REFUSED or delivery.failures >= MAX_FAILURES
    reason = f"the PACS answered {answer.meaning}"
    if given_up:
        hold(session, delivery, f"{reason}; see its log")
    else:
        postpone(session, delivery, reason)
