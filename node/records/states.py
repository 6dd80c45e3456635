"""The states of a scan, a delivery and an identity, each with the one table of its moves."""

from enum import StrEnum
from typing import TypeVar

S = TypeVar("S", bound=StrEnum)


def _table(kind: type[S], **moves: str) -> dict[S, frozenset[S]]:
    return {kind(old): frozenset(map(kind, new.split())) for old, new in moves.items()}


class State(StrEnum):
    RECEIVING = "receiving"
    QUEUED = "queued"
    RECONSTRUCTING = "reconstructing"
    DELIVERING = "delivering"
    DELIVERED = "delivered"
    COMMITTED = "committed"
    STORED = "stored"  # whole, but gives no image of its own: noise, or a coil prescan
    SKIPPED = "skipped"  # a rule asks for no image of it
    INCOMPLETE = "incomplete"
    REJECTED = "rejected"
    HELD = "held"
    FAILED = "failed"
    CANCELLED = "cancelled"


# After an attempt that gave no images, a scan may go on with those of its last good run.
MOVES = _table(
    State,
    receiving="queued incomplete rejected",
    queued="reconstructing rejected cancelled",
    reconstructing="delivering held stored skipped queued incomplete rejected failed cancelled",
    delivering="delivered committed held cancelled",
    delivered="committed delivering held queued",
    committed="delivering held queued",
    stored="queued",
    skipped="queued",
    incomplete="queued cancelled delivering held",
    rejected="queued cancelled delivering held",
    held="delivering delivered committed queued cancelled",
    failed="queued cancelled delivering held",
    cancelled="queued delivering held",
)

IN_PROGRESS = frozenset({State.RECEIVING, State.QUEUED, State.RECONSTRUCTING})
SENDING = frozenset({State.DELIVERING, State.DELIVERED, State.COMMITTED, State.HELD})
UNSUCCESSFUL = frozenset({State.INCOMPLETE, State.REJECTED, State.FAILED})
NEEDS_REASON = UNSUCCESSFUL | {State.HELD}


class DeliveryState(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    COMMITTED = "committed"
    HELD = "held"
    CANCELLED = "cancelled"


DELIVERY_MOVES = _table(
    DeliveryState,
    pending="delivered held cancelled",
    delivered="committed pending held",
    committed="pending",
    held="pending committed cancelled",  # A commitment report may come late.
    cancelled="",
)


class IdentityState(StrEnum):
    PENDING = "pending"
    SETTLED = "settled"
    HELD = "held"


IDENTITY_MOVES = _table(
    IdentityState, pending="settled held", settled="held", held="pending settled"
)
