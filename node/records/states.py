"""The states of a scan, and the one table of the moves between them."""

from enum import StrEnum


class State(StrEnum):
    RECEIVING = "receiving"
    QUEUED = "queued"
    RECONSTRUCTING = "reconstructing"
    DELIVERING = "delivering"
    DELIVERED = "delivered"
    COMMITTED = "committed"
    STORED = "stored"  # whole, but gives no image of its own: a noise measurement
    INCOMPLETE = "incomplete"
    REJECTED = "rejected"
    HELD = "held"
    FAILED = "failed"
    CANCELLED = "cancelled"


_MOVES = {
    "receiving": "queued incomplete rejected",
    "queued": "reconstructing rejected cancelled",
    "reconstructing": "delivering held stored queued incomplete rejected failed cancelled",
    "delivering": "delivered committed held cancelled",
    "delivered": "committed delivering held queued",
    "committed": "delivering held queued",
    "stored": "queued",
    "incomplete": "queued cancelled",
    "rejected": "queued cancelled",
    "held": "delivering delivered committed queued cancelled",
    "failed": "queued cancelled",
    "cancelled": "queued delivering held",
}
MOVES = {State(old): frozenset(map(State, new.split())) for old, new in _MOVES.items()}

NEEDS_REASON = frozenset({State.INCOMPLETE, State.REJECTED, State.HELD, State.FAILED})
IN_PROGRESS = frozenset({State.RECEIVING, State.QUEUED, State.RECONSTRUCTING})
