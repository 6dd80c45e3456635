"""Who acts, and when an action is allowed. Every action passes through `Operator.acting_on`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy.orm import Session

from node import gate
from node.errors import NodeError, StaleError
from node.gate import Action, Code
from node.records.database import Database
from node.records.deliveries import current_series
from node.records.restore import last_restore
from node.records.search import Filter, find_scan
from node.records.spool import Spool
from node.records.states import IN_PROGRESS, MOVES, UNSUCCESSFUL, State
from node.records.tables import Scan
from node.settings.file import Settings

_STOPPED = UNSUCCESSFUL | {State.CANCELLED, State.SKIPPED}


class Choice(NamedTuple):
    """The ids that a filter chose, and those that it left out as they are from before a restore."""

    ids: list[str]
    left_out: list[str]


@dataclass(frozen=True)
class Operator:
    """A person who acts on a node. `name` goes into the audit."""

    settings: Settings
    database: Database
    name: str

    @contextmanager
    def acting_on(
        self, key: str, action: Action, seen: str | None = None
    ) -> Iterator[tuple[Session, Scan]]:
        """One transaction on the scan that `key` names. An error in the block undoes it all.

        Args:
            seen: The scan's `version` when the person looked at it.

        Raises:
            StaleError: The scan has changed since then.
            NodeError: There is no such scan, or the action does not apply to it.
        """
        with self.database.write() as session:
            scan = find_scan(session, key)
            if seen not in (None, scan.version):
                raise StaleError(f"scan {scan.id} has changed meanwhile; look at it again")
            if reason := refusal(self.settings, scan, action):
                raise NodeError(f"scan {scan.id} {reason}")
            yield session, scan

    def choose(self, chosen: Filter, action: Action, restored: bool = False) -> Choice:
        """The matching scans to which `action` applies, oldest first.

        A scan that a person has cancelled or acknowledged counts only if its state is asked for.

        Args:
            restored: Let it send scans whose correction or cancellation a restore may have lost.
        """
        if not chosen.conditions():
            raise NodeError("the filter is empty, so it would choose every scan")
        choice = Choice([], [])
        is_careful = action in (Action.RETRY, Action.RESEND) and not restored
        with self.database.read() as session:
            restored_at = last_restore(session)
            for scan in reversed(session.scalars(chosen.scans()).all()):
                is_closed = scan.state in _STOPPED and not (scan.needs_person or chosen.states)
                if is_closed or refusal(self.settings, scan, action):
                    continue
                in_doubt = scan.is_unconfirmed or (restored_at and scan.updated_at < restored_at)
                (choice.left_out if is_careful and in_doubt else choice.ids).append(scan.id)
        return choice


def possible_actions(settings: Settings, scan: Scan) -> list[Action]:
    return [action for action in Action if not refusal(settings, scan, action)]


def refusal(settings: Settings, scan: Scan, action: Action) -> str | None:
    """Why `action` does not apply, in words that follow "scan ID". None if it does."""
    state = scan.state
    match action:
        case Action.ASSIGN if scan.identity is None:
            return f"is {state}, and its header has not been read"
        case Action.RETRY if state not in (State.HELD, *_STOPPED):
            return f"is {state}, so there is nothing to retry"
        case Action.RETRY if not resumes_with_its_images(settings, scan):
            return _lack_of_raw_data(settings, scan)
        case Action.REPROCESS if state in (*IN_PROGRESS, State.DELIVERING):
            return f"is still {state}; wait for it or cancel it first"
        case Action.REPROCESS:
            return _lack_of_raw_data(settings, scan)
        case Action.RESEND if not _can_resend(scan):
            return f"is {state} and has no DICOM files to send again"
        case Action.RELEASE if not holds_with(settings, scan, Code.AI_DOUBT):
            return "has no AI series that stays on the node"
        case Action.CANCEL if State.CANCELLED not in (state, *MOVES[state]):
            return f"is {state}, so it cannot become cancelled"
        case Action.ACKNOWLEDGE if not _can_acknowledge(settings, scan):
            return f"is {state}, and has nothing to acknowledge"
        case Action.DISCARD if state not in _STOPPED:
            return f"is {state}; only the data of a stopped scan can be discarded"
        case Action.DISCARD if not Spool(settings.data_dir)[scan.id].raw.exists():
            return "has no raw data any more"
    return None


def holds_with(settings: Settings, scan: Scan, *codes: Code) -> list[gate.Hold]:
    found = gate.holds(settings, scan) if scan.state == State.HELD else []
    return [hold for hold in found if hold.code in codes]


def resumes_with_its_images(settings: Settings, scan: Scan) -> bool:
    """Whether a retry goes on with the same files and UIDs, and not with a reconstruction."""
    stopped_in = scan.previous_state if scan.state == State.CANCELLED else scan.state
    return stopped_in in (State.HELD, State.DELIVERING) and not any(
        hold.code == Code.SIGN_CHANGED for hold in gate.holds(settings, scan)
    )


def _lack_of_raw_data(settings: Settings, scan: Scan) -> str | None:
    entry = Spool(settings.data_dir)[scan.id]
    try:
        ending = entry.ending()
    except (OSError, ValueError, KeyError):
        return "has a receipt in the spool that cannot be read"
    if not ending or ending.state != State.QUEUED:
        return "did not arrive whole; send it again"
    if scan.raw_removed_at or not entry.raw.exists():
        return "cannot be reconstructed: its raw data has been removed"
    return None


def _can_resend(scan: Scan) -> bool:
    """Neither an attempt that failed nor one that was cancelled hides the last good run."""
    if scan.state in UNSUCCESSFUL:
        return scan.has_images
    was_attempt = (
        scan.state == State.CANCELLED and scan.previous_state in IN_PROGRESS | UNSUCCESSFUL
    )
    return bool(current_series(scan)) and (was_attempt or gate.can_release(scan))


def _can_acknowledge(settings: Settings, scan: Scan) -> bool:
    is_unseen = scan.is_flagged or (scan.needs_person and scan.state in UNSUCCESSFUL)
    return is_unseen or bool(holds_with(settings, scan, Code.FACE, Code.AI_DOUBT))
