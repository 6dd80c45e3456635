"""Asks a PACS to vouch for what it took, and acts on its reports."""

from collections.abc import Callable
from datetime import timedelta
from threading import Event

from pydicom.uid import generate_uid
from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from adapters.pacs.commitment import Report, Requests
from adapters.pacs.peer import PeerError, RejectedError, UnreachableError
from node.gate import refresh
from node.peers import dicom_peer
from node.records.columns import now
from node.records.database import Database
from node.records.deliveries import clear_failures, due, enqueue, hold, note, postpone
from node.records.tables import Delivery, ImageDelivery
from node.settings.delivery import Destination
from node.settings.file import Settings

MAX_REQUESTS = 3


class Committer:
    """One destination's requests. They run beside its queue, so they never delay an image."""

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
        self._peer, self._listener = dicom_peer(settings, destination), settings.dicom
        self._patience = timedelta(seconds=destination.commitment_timeout_s)
        self._awaited, self._answered = "", Event()

    def step(self) -> bool:
        """Ask for the next delivered series that is due. False if there is none."""
        with self._database.read() as session:
            delivery = session.scalar(
                due(self._destination.name, "delivered", self._patience).limit(1)
            )
        if delivery is None:
            return False
        try:
            with Requests(self._peer, self.take) as requests:
                if request := self._prepare(delivery.id):
                    requests.ask(*request)
                    requests.linger(self._destination.commitment_timeout_s, self._is_over)
        except PeerError as error:
            self._failed(delivery.id, error)
        return True

    def take(self, report: Report) -> None:
        """Act on a report, unless it answers no open request to this destination."""
        root = report.transaction_uid.rpartition(".")[0]
        asked = select(Delivery).filter_by(transaction_uid=root, destination=self._destination.name)
        with self._database.write() as session:
            if (delivery := session.scalar(asked)) is None:
                return
            _apply(session, delivery, report)
            refresh(session, self._settings, delivery.series.scan)
        if root == self._awaited:
            self._answered.set()
        self._wake()

    def _prepare(self, delivery_id: int) -> tuple[str, list[str]] | None:
        """Save the request before it is made, since its report may come at once."""
        with self._database.write() as session:
            delivery = session.get_one(Delivery, delivery_id)
            if delivery.state != "delivered" or not delivery.next_attempt_at:
                return None
            if delivery.transaction_uid and delivery.commit_requests >= MAX_REQUESTS:
                hold(session, delivery, delivery.error or self._silence())
                refresh(session, self._settings, delivery.series.scan)
                return None
            self._awaited = delivery.transaction_uid = delivery.transaction_uid or generate_uid(
                None
            )
            self._answered.clear()
            delivery.commit_requests += 1
            delivery.error = None
            delivery.next_attempt_at = now() + self._patience
            uid = f"{delivery.transaction_uid}.{delivery.commit_requests}"
            note(session, delivery, "commitment requested", transaction_uid=uid)
            return uid, [row.image.uid for row in _uncommitted(session, delivery)]

    def _is_over(self) -> bool:
        return self._answered.is_set() or self._stopping.is_set()

    def _failed(self, delivery_id: int, error: PeerError) -> None:
        reason = f"stored, but not committed: {error}"
        if not isinstance(error, RejectedError | UnreachableError):
            reason += f"; check that the PACS lets {self._listener.ae_title} ask for commitment"
        with self._database.write() as session:
            delivery = session.get_one(Delivery, delivery_id)
            if delivery.state == "delivered" and delivery.next_attempt_at:
                (hold if isinstance(error, RejectedError) else postpone)(session, delivery, reason)
                refresh(session, self._settings, delivery.series.scan)

    def _silence(self) -> str:
        return (
            f"stored, but no commitment report came for {MAX_REQUESTS} requests; check that the "
            f"PACS can call {self._listener.ae_title} on port {self._listener.port}"
        )


def _uncommitted(session: Session, delivery: Delivery) -> list[ImageDelivery]:
    rows = select(ImageDelivery).filter_by(delivery_id=delivery.id, state="stored")
    return list(session.scalars(rows.options(joinedload(ImageDelivery.image))))


def _apply(session: Session, delivery: Delivery, report: Report) -> None:
    """An image that the report does not list as kept is sent again."""
    missing = {}
    for row in _uncommitted(session, delivery):
        uid, row.updated_at = row.image.uid, now()
        if uid in report.kept:
            row.state = "committed"
        else:
            missing[uid] = f"{report.failed[uid]:04X}" if uid in report.failed else "not listed"
            row.state, row.detail = "pending", f"commitment failed: {missing[uid]}"
    delivery.transaction_uid = delivery.next_attempt_at = None
    if not missing:
        clear_failures(delivery)
        delivery.state, delivery.committed_at = "committed", now()
        note(session, delivery, "committed", transaction_uid=report.transaction_uid)
        return
    note(
        session,
        delivery,
        "commitment failed",
        transaction_uid=report.transaction_uid,
        missing=missing,
    )
    if delivery.commit_requests <= MAX_REQUESTS:
        enqueue(delivery)
    else:
        reasons = ", ".join(sorted(set(missing.values())))
        hold(
            session,
            delivery,
            f"the PACS does not keep {len(missing)} images that it took ({reasons})",
        )
