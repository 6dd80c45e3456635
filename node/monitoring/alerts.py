"""Tells people when the node needs them, and again when that is over.

An alert holds counts and the names of destinations. It never holds a scan's reason or header.
"""

import hashlib
import json
import logging
import math
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from node.errors import DatabaseError, NodeError
from node.monitoring.status import take_status
from node.records.database import Database
from node.records.search import NEED_A_PERSON
from node.records.tables import Removal, Scan, Series
from node.settings.console import Notification
from node.settings.file import Settings
from node.stage import Stage
from node.text import plural
from recon_core.files import write_durably

RETRY_S = 30
# A node that has just started has yet to meet its problems again.
WARM_UP_S = 30
HEALTHY_AGAIN = "The node is healthy again"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Concern:
    """Something to tell of.

    Attributes:
        over: What to say once it has passed. This also identifies the concern.
        members: What it is about. A new member is news, and one that leaves is not.
        is_outage: Whether it is a peer that is away, which is news only after a while.
    """

    text: str
    over: str
    members: frozenset[str] = frozenset()
    is_outage: bool = False


@dataclass(frozen=True)
class Survey:
    """`is_whole` is False while the database is away, when only the node's health is known."""

    concerns: list[Concern]
    is_whole: bool = True


@dataclass(frozen=True)
class Alert:
    title: str
    body: str
    is_over: bool = False


def survey(settings: Settings, database: Database) -> Survey:
    status = take_status(settings, database)
    concerns = []
    if status.problems:
        concerns.append(
            Concern(f"The node is unhealthy: {'; '.join(status.problems)}", HEALTHY_AGAIN)
        )
    try:
        concerns += _concerns_of_work(database)
    except DatabaseError:
        return Survey(concerns, is_whole=False)
    for name, queue in status.destinations.items():
        if queue.failing:
            text = f"The destination {name} is away: {queue.pending} series cannot be sent"
            over = f"Nothing is stuck for the destination {name} any longer"
            concerns.append(Concern(text, over, is_outage=True))
    if status.awaiting_worklist:
        text = f"The worklist does not answer for {plural(status.awaiting_worklist, 'scan')}"
        concerns.append(Concern(text, "No scan waits for the worklist any longer", is_outage=True))
    return Survey(concerns, is_whole=bool(status.scans))


def work_for_people(session: Session) -> tuple[frozenset[str], frozenset[str]]:
    """The ids of the scans that need a person, and of those with an open removal task."""
    scans = select(Scan.id).where(NEED_A_PERSON)
    misfiled = select(Series.scan_id).join(Removal).where(Removal.confirmed_at.is_(None))
    return frozenset(session.scalars(scans)), frozenset(session.scalars(misfiled))


def _concerns_of_work(database: Database) -> Iterator[Concern]:
    with database.read() as session:
        scans, removals = work_for_people(session)
    if scans:
        text = f"{plural(len(scans), 'scan')} {'needs' if len(scans) == 1 else 'need'} a person"
        yield Concern(text, "No scan needs a person any longer", scans)
    if removals:
        text = f"Misfiled images of {plural(len(removals), 'scan')} must be removed from a PACS"
        yield Concern(text, "Every removal from a PACS is confirmed", removals)


class Recipient:
    """One `[[notifications]]` entry. Raises NodeError if Apprise does not know its URL."""

    def __init__(self, entry: Notification, settings: Settings) -> None:
        import apprise  # It takes a second to load, which only a node with alerts should spend.

        self._settings = settings
        self._apprise = apprise.Apprise(asset=apprise.AppriseAsset(app_id="BiasRecon"))
        url = entry.url.get_secret_value().strip()
        # Apprise knows the https addresses of chat services. Any other is a plain webhook.
        as_webhook = url.replace("http", "json", 1) if url.startswith("http") else ""
        if not (self._apprise.add(url) or self._apprise.add(as_webhook)):
            raise NodeError(
                f"notifications[{settings.notifications.index(entry) + 1}].url is not one that "
                "Apprise can send to; docs/alerts.md has examples"
            )
        self.service = str(self._apprise[0].service_name)

    def send(self, alert: Alert) -> bool:
        console = self._settings.console
        where = console.address if console else "Run `biasrecon status` there."
        return bool(
            self._apprise.notify(
                f"{alert.body}\n\nBiasRecon on {socket.gethostname()}\n{where}",
                f"BiasRecon: {alert.title}",
                "success" if alert.is_over else "warning",
                body_format="text",
            )
        )


class Alerter:
    """Decides when one recipient hears of what. What it has told is kept in a file."""

    def __init__(
        self,
        entry: Notification,
        settings: Settings,
        send: Callable[[Alert], bool],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._entry, self._send, self._clock = entry, send, clock
        digest = hashlib.sha256(entry.url.get_secret_value().encode()).hexdigest()
        self._file = settings.data_dir / f"alerts-{digest[:12]}.json"
        self._told: dict[str, list[str]] = {}
        with suppress(OSError, ValueError):  # At worst, a concern is told twice.
            self._told = json.loads(self._file.read_bytes())
        self._started = self._next_try = clock()
        self._changed_at: dict[tuple[str, bool], float] = {}
        self._told_at: dict[str, float] = {}

    def look(self, found: Survey) -> None:
        now = self._clock()
        present = {concern.over: concern for concern in found.concerns}
        news = [concern for concern in found.concerns if self._is_news(concern)]
        passed = [key for key in self._told if key not in present and found.is_whole]
        changes = [(concern.over, True) for concern in news] + [(key, False) for key in passed]
        self._changed_at = {change: self._changed_at.get(change, now) for change in changes}
        news = [concern for concern in news if self._is_due(concern, now)]
        passed = [key for key in passed if self._has_passed(key, now)]
        if not (news or passed) or now < self._next_try:
            return
        told = {key: present[key] for key in self._told if key in present}
        told |= {concern.over: concern for concern in news}
        lines = [concern.text for concern in told.values()] + passed
        title = (news[0].text if news else passed[0]).partition(": ")[0]
        if not self._send(Alert(title, "\n".join(f"{line}." for line in lines), not news)):
            log.error("an alert could not be sent, and will be tried again")
            self._next_try = self._clock() + RETRY_S
            return
        for key in passed:
            del self._told[key]
        for key, concern in told.items():
            self._told[key], self._told_at[key] = sorted(concern.members), now
        self._changed_at = {c: at for c, at in self._changed_at.items() if c[0] not in told}
        with suppress(OSError):  # A full disk is what some alerts are about.
            write_durably(self._file, json.dumps(self._told).encode())

    def _is_news(self, concern: Concern) -> bool:
        told = self._told.get(concern.over)
        return told is None or not concern.members.issubset(told)

    def _is_due(self, concern: Concern, now: float) -> bool:
        key, entry = concern.over, self._entry
        if key in self._told and now - self._told_at.get(key, -math.inf) < entry.pause_s:
            return False
        patience = entry.outage_s if concern.is_outage else entry.gather_s
        return now - self._changed_at[key, True] >= patience

    def _has_passed(self, key: str, now: float) -> bool:
        if key == HEALTHY_AGAIN and key not in self._told_at and now - self._started < WARM_UP_S:
            return False
        return now - self._changed_at[key, False] >= self._entry.gather_s


def alert_stages(settings: Settings, database: Database) -> Iterator[Stage]:
    """One for each recipient, so that a mail server which hangs delays no other's alert."""

    def step(alerter: Alerter) -> None:
        alerter.look(survey(settings, database))

    for entry in settings.notifications:
        alerter = Alerter(entry, settings, Recipient(entry, settings).send)
        yield Stage("alerts", partial(step, alerter), period=min(5, 0.5 + entry.gather_s / 4))
