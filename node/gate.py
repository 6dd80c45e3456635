"""The one gate: what holds a scan, and the state that follows from that.

`holds` decides. Every way out calls `refresh` at the moment of sending, which acts on its answer
within the caller's transaction.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum, auto

from sqlalchemy.orm import Session

from adapters.scan import Scanner
from node.identity.deciding import review
from node.identity.settling import identity_row
from node.records.deliveries import current_deliveries, deliveries_in, enqueue, note
from node.records.events import move
from node.records.states import SENDING, UNSUCCESSFUL, State
from node.records.tables import Delivery, Scan
from node.settings.file import Settings
from node.settings.scanners import MARKS, conventions_for, is_verified

BY_RULE = "*"
"""In `Scan.to_issue`, the destinations that the rules choose."""


class Action(StrEnum):
    """What an operator can do to a scan. Each is a command under `biasrecon scan`."""

    ASSIGN = auto()
    RETRY = auto()
    REPROCESS = auto()
    RESEND = auto()
    RELEASE = auto()
    CANCEL = auto()
    ACKNOWLEDGE = auto()
    DISCARD = auto()


class Code(StrEnum):
    IDENTITY = auto()
    RESTORED = auto()
    NO_ORIENTATION = auto()
    SIGN_CHANGED = auto()
    UNVERIFIED_SCANNER = auto()
    NO_DESTINATION = auto()
    DAMAGED = auto()
    DESTINATION_CHANGED = auto()
    PSEUDONYM_KEY = auto()
    FACE = auto()
    AI_DOUBT = auto()
    DELIVERY = auto()


_RESOLVED_BY = {
    Code.IDENTITY: (Action.ASSIGN, Action.RETRY),
    Code.RESTORED: (Action.RETRY, Action.CANCEL),
    Code.NO_ORIENTATION: (Action.CANCEL,),
    Code.SIGN_CHANGED: (Action.REPROCESS,),
    Code.UNVERIFIED_SCANNER: (Action.RETRY,),
    Code.NO_DESTINATION: (Action.RETRY,),
    Code.DAMAGED: (Action.RETRY, Action.REPROCESS),
    Code.DESTINATION_CHANGED: (Action.RETRY,),
    Code.PSEUDONYM_KEY: (Action.RETRY,),
    Code.FACE: (Action.ACKNOWLEDGE, Action.RETRY),
    Code.AI_DOUBT: (Action.RELEASE, Action.ACKNOWLEDGE),
    Code.DELIVERY: (Action.RETRY, Action.REPROCESS),
}


@dataclass(frozen=True)
class Hold:
    """One reason why images must not leave.

    Attributes:
        detail: In plain words, with no command in it.
        destination: The only destination that it concerns. None if it holds the whole scan.
        deliveries: The ids of that destination's deliveries which it concerns.
    """

    code: Code
    detail: str
    destination: str | None = None
    deliveries: tuple[int, ...] = ()

    @property
    def actions(self) -> tuple[Action, ...]:
        """Those that resolve it, the usual one first."""
        return _RESOLVED_BY[self.code]

    def __str__(self) -> str:
        where = f"{self.destination}: " if self.destination else ""
        commands = " or ".join(f"`biasrecon scan {action}`" for action in self.actions)
        return f"{where}{self.detail}; run {commands}"


def holds(settings: Settings, scan: Scan) -> list[Hold]:
    """All that keeps the images of the scan's last run from leaving. It changes nothing."""
    found = [*_identity_holds(scan), *_orientation_holds(settings, scan)]
    if not settings.destinations:
        found.append(Hold(Code.NO_DESTINATION, "no destination is configured; add one"))
    found += [Hold(Code(f["code"]), f["detail"], f["destination"]) for f in scan.faults]
    is_stopped = any(hold.destination is None for hold in found)
    alike: dict[tuple[Code, str, str], list[int]] = {}
    for delivery in deliveries_in(scan, "pending", "held"):
        cause = _delivery_cause(settings, scan, delivery)
        if not (cause or is_stopped) and delivery.state == "held":
            cause = Code.DELIVERY, "what held it is gone"
        if cause:
            alike.setdefault((*cause, delivery.destination), []).append(delivery.id)
    return found + [Hold(*cause, tuple(ids)) for cause, ids in alike.items()]


def _identity_holds(scan: Scan) -> Iterator[Hold]:
    if scan.identity and scan.identity.status == "held":
        yield Hold(Code.IDENTITY, scan.identity.reason or "its patient is in doubt")
    if scan.is_unconfirmed:
        yield Hold(
            Code.RESTORED,
            "its records were restored or rebuilt, so it may have been sent, cancelled or given "
            "another patient without a trace; check that first",
        )


def _orientation_holds(settings: Settings, scan: Scan) -> Iterator[Hold]:
    scanner = scanner_of(scan)
    sign = conventions_for(settings.scanners, scanner).fft_sign
    if not scan.has_orientation:
        yield Hold(
            Code.NO_ORIENTATION,
            "the raw data lacks direction vectors or a field of view, so the images' orientation "
            "and size are unknown; make the converter write them",
        )
    elif scan.fft_sign not in (None, sign):
        yield Hold(
            Code.SIGN_CHANGED,
            "the scanner's fft_sign has changed since these images were made, so their "
            "orientation is wrong",
        )
    elif not (scan.is_verified or is_verified(settings.scanners, scanner)):
        mark = next(mark for mark in MARKS if getattr(scanner, mark))
        yield Hold(
            Code.UNVERIFIED_SCANNER,
            "this scanner's orientation is unverified: scan an asymmetric phantom and compare with "
            "the scanner's own image (docs/scanner-setup.md), then add a [[scanners]] entry with "
            f"{mark} = {json.dumps(getattr(scanner, mark), ensure_ascii=False)} and "
            f"orientation_verified = true (and fft_sign = {-sign} if the image is turned by 180°)",
        )


def _delivery_cause(settings: Settings, scan: Scan, delivery: Delivery) -> tuple[Code, str] | None:
    series, entry = delivery.series, settings.destination(delivery.destination)
    if entry is None:
        return Code.DESTINATION_CHANGED, "no longer configured"
    if entry.copy_name != series.deidentified_for:
        kind = "de-identified" if entry.deidentified else "clinical"
        return Code.DESTINATION_CHANGED, f"it has become {kind} since its files were made"
    if series.revision != identity_row(scan).revision:
        return Code.DELIVERY, "its files were made under a former identity"
    if series.may_show_face and entry.deidentified and not entry.allow_faces:
        return Code.FACE, "a face may be rendered from this volume, and allow_faces is not set"
    if series.ai_doubt and scan.ai_released_run != scan.run:
        return Code.AI_DOUBT, f"the AI series stays on the node: {series.ai_doubt}"
    if delivery.state == "held" and delivery.error:
        return Code.DELIVERY, delivery.error
    return None


def describe(found: Iterable[Hold]) -> str:
    return ". Also: ".join(map(str, found))


def scanner_of(scan: Scan) -> Scanner:
    return Scanner(**scan.scanner_details or {})


def can_release(scan: Scan) -> bool:
    """Whether it has images to go on with, if only those from before an attempt that failed."""
    return scan.state in SENDING or (scan.state in UNSUCCESSFUL and scan.has_images)


def release(session: Session, settings: Settings, scan: Scan, actor: str | None = None) -> None:
    """Tries to send the last run to the destinations that the rules choose and that lack it.

    For a scan that is held already, its identity is looked up again and what failed is tried again.
    """
    review(session, settings, scan)
    again = {fault["destination"] for fault in scan.faults}
    scan.faults = []
    for delivery in deliveries_in(scan, "held"):
        entry, series = settings.destination(delivery.destination), delivery.series
        if entry and (entry.copy_name, scan.run) == (series.deidentified_for, series.run):
            enqueue(delivery)
            delivery.commit_requests = 0
        else:
            delivery.state = "cancelled"
            again.add(delivery.destination)
    names = [entry.name for entry in settings.destinations if entry.name in again]
    send_to(session, settings, scan, [BY_RULE, *names], actor)


def send_to(
    session: Session, settings: Settings, scan: Scan, names: Iterable[str], actor: str | None
) -> None:
    """Asks for the last run to be issued for these destinations, unless the scan is held."""
    scan.to_issue = sorted({*scan.to_issue, *names})
    scan.is_verified = is_verified(settings.scanners, scanner_of(scan))
    _apply(session, settings, scan, actor)


def refresh(session: Session, settings: Settings, scan: Scan, actor: str | None = None) -> None:
    """Stops each delivery that a hold concerns, and moves the scan to where it now stands."""
    if scan.state in SENDING:
        _apply(session, settings, scan, actor)


def _apply(session: Session, settings: Settings, scan: Scan, actor: str | None) -> None:
    found = holds(settings, scan)
    for delivery in deliveries_in(scan, "pending"):
        for hold in found:
            if hold.destination is None or delivery.id in hold.deliveries:
                delivery.state, delivery.error, delivery.next_attempt_at = "held", None, None
                note(session, delivery, "delivery held", code=hold.code, reason=hold.detail)
                break
    states = {delivery.state for delivery in current_deliveries(scan)}
    is_stopped = any(hold.destination is None for hold in found)
    is_sent = states and states <= {"delivered", "committed"} and not (scan.to_issue or scan.faults)
    # A hold that arose afterwards has nothing to stop, but a doubt of the patient needs a person.
    if is_sent and not any(hold.code == Code.IDENTITY for hold in found):
        state = State.DELIVERED if "delivered" in states else State.COMMITTED
        move(session, scan, state, actor=actor)
    elif is_stopped or (found and not scan.to_issue):
        move(session, scan, State.HELD, describe(found), actor)
    else:
        if not (states or scan.to_issue):  # No stage would ever take it up.
            scan.to_issue = [BY_RULE]
        move(session, scan, State.DELIVERING, actor=actor)
