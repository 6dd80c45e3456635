"""Whether a reconstruction stands out from the earlier ones of its scanner and protocol."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import median

from sqlalchemy import select
from sqlalchemy.orm import Session

from node.records.tables import Reconstruction, Run, Scan

HISTORY = 50
MIN_HISTORY = 8
THRESHOLD = 4.0
_MAD_TO_SIGMA = 1.4826


@dataclass(frozen=True)
class Measure:
    """A column of `Reconstruction` that should stay steady.

    Attributes:
        min_deviation: A floor under the standard deviation, so that a phantom's near-equal values
            do not make every small change an outlier.
    """

    title: str
    is_logarithmic: bool
    min_deviation: float

    def stands_out(self, value: float | None, history: list[float | None]) -> bool:
        """By the distance from the median, in robust standard deviations."""
        known = [scaled for past in history if (scaled := self._scale(past)) is not None]
        if (new := self._scale(value)) is None or len(known) < MIN_HISTORY:
            return False
        usual = median(known)
        deviation = _MAD_TO_SIGMA * median(abs(past - usual) for past in known)
        return abs(new - usual) > THRESHOLD * max(deviation, self.min_deviation)

    def _scale(self, value: float | None) -> float | None:
        if value is None or not self.is_logarithmic:
            return value
        return math.log(value) if value > 0 else None


MEASURES = {
    "delta_shift": Measure("δ shift", False, 0.05),
    # One step of RPA's search changes γ up to sixfold, and may fall either way on a normal scan.
    "gamma": Measure("γ", True, 0.5),
    "noise_level": Measure("noise level", True, 0.08),
    "held_out_error": Measure("held-out error", True, 0.08),
}


def flag_outliers(session: Session, scan: Scan, rows: list[Reconstruction]) -> None:
    """Sets `outliers` on a scan's new rows. Each is compared with the same series and method."""
    peers = (
        select(Run.id)
        .join(Scan)
        .where(Scan.scanner == scan.scanner, Scan.protocol == scan.protocol, Scan.id != scan.id)
        .order_by(Run.id.desc())
        .limit(HISTORY)
    )
    names = "series_index", "method", "model_sha256", *MEASURES
    earlier = select(*(getattr(Reconstruction, name) for name in names))
    history = defaultdict(list)
    for past in session.execute(earlier.where(Reconstruction.run_id.in_(peers))):
        history[past.series_index, past.method, past.model_sha256].append(past)
    for row in rows:
        alike = history[row.series_index, row.method, row.model_sha256]
        row.outliers = [
            name
            for name, measure in MEASURES.items()
            if measure.stands_out(getattr(row, name), [getattr(past, name) for past in alike])
        ]
