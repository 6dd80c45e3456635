"""Which waiting scan is next, and when a postponed one is tried again."""

import logging
from collections.abc import Sequence

from node.stage import Backoff
from node.worker.messages import Postponed, Priority

log = logging.getLogger(__name__)


class QueueOrder:
    """Urgent scans go first, with the measurements that they need. Otherwise the order is kept.

    A fault that concerns every scan pauses the whole queue. After any other fault the scan is set
    aside, and such scans take turns, one after each pause, when no other scan is waiting.

    Attributes:
        priorities: Of the waiting scans whose header has been read.
    """

    def __init__(self) -> None:
        self.priorities: dict[str, Priority] = {}
        self._fault: str | None = None
        self._set_aside: dict[str, str] = {}
        self._queue_pause, self._aside_pause = Backoff(), Backoff()

    @property
    def problem(self) -> str | None:
        reasons = [f"scan {scan} waits: {why}" for scan, why in self._set_aside.copy().items()]
        return self._fault or min(reasons, default=None)

    @property
    def is_paused(self) -> bool:
        return not self._queue_pause.is_over

    def without_priority(self, waiting: Sequence[str]) -> list[str]:
        return [scan_id for scan_id in waiting if scan_id not in self.priorities]

    def choose(self, waiting: Sequence[str]) -> str | None:
        """The next of the `waiting` scans, if one is due. Call it only with a warm worker."""
        known = set(waiting)
        self.priorities = {scan: one for scan, one in self.priorities.items() if scan in known}
        self._set_aside = {scan: why for scan, why in self._set_aside.items() if scan in known}
        if ready := [scan_id for scan_id in waiting if scan_id not in self._set_aside]:
            urgent = self._urgent()
            return min(ready, key=lambda scan_id: scan_id not in urgent)
        self._fault, self._queue_pause = None, Backoff()
        return next(iter(self._set_aside), None) if self._aside_pause.is_over else None

    def postpone(self, why: Postponed, scan_id: str | None = None) -> None:
        if scan_id and why.others_may_pass:
            earlier = self._set_aside.get(scan_id)
            others = {scan: reason for scan, reason in self._set_aside.items() if scan != scan_id}
            self._set_aside, self._fault = others | {scan_id: why.reason}, None
            self._aside_pause.begin()
        else:
            earlier, self._fault = self._fault, why.reason
            self._queue_pause.begin()
        if why.reason != earlier:
            who = "scans stay" if self._fault else f"scan {scan_id} stays"
            log.error("%s queued: %s", who, why.reason)

    def finish(self, scan_id: str) -> None:
        self._fault, self._queue_pause = None, Backoff()
        if self._set_aside.pop(scan_id, None):
            self._aside_pause = Backoff()

    def _urgent(self) -> set[str]:
        priorities = self.priorities.items()
        needed = {name for _, one in priorities if one.is_urgent for name in one.dependencies}
        return {scan for scan, one in priorities if one.is_urgent or one.measurement_id in needed}
