"""Checking that the counters tell the images apart, and that none of the images is missing."""

import numpy as np

from adapters.mrd.completeness import STOPPED
from adapters.mrd.encoding import Encoding
from adapters.mrd.grid import CONTRADICTION
from adapters.mrd.readouts import LINE, PARTITION, Heads, Rows, group_by
from adapters.scan import IncompleteError, RefusedError

_PLURALS = {
    "slice": "slices",
    "contrast": "echoes",
    "phase": "cardiac phases",
    "repetition": "repetitions",
    "set": "sets",
    "average": "averages",
}
_MOST_REPEATED = 0.1
_OR_MULTIBAND = "; a simultaneous multi-slice scan, which is not supported, looks the same"


def check_counters(encoding: Encoding, heads: Heads, rows: Rows, notes: list[str]) -> None:
    counters = heads["idx"]
    for name, plural in _PLURALS.items():
        found, limit = np.unique(counters[name][rows]), encoding.limits.get(name)
        if name == "slice":
            last = limit.maximum if limit and limit.maximum else int(found[-1])
            first = limit.minimum if limit and limit.maximum else int(found[0])
            _require_slices(found, np.arange(first, min(last, 2**16) + 1), "")
        if limit and limit.maximum > limit.minimum:
            if name == "slice" and found[-1] > limit.maximum:
                raise RefusedError(
                    f"{CONTRADICTION}: slice {found[-1]} is past its limit of {limit.maximum}"
                )
            if len(found) <= (planned := limit.maximum - limit.minimum):
                notes.append(f"the header plans {planned + 1} {plural}; the data has {len(found)}")
    slices = np.unique(counters["slice"][rows])
    keys = [counters[name] for name in ("contrast", "set", "repetition")]
    for (echo, kit, repetition), part in group_by(rows, *keys):
        where = f" in echo {echo}, set {kit}, repetition {repetition}"
        _require_slices(np.unique(counters["slice"][part]), slices, where)


def _require_slices(found: np.ndarray, wanted: np.ndarray, where: str) -> None:
    if len(missing := np.setdiff1d(wanted, found)):
        listed = ", ".join(map(str, missing[:8])) + (", ..." if len(missing) > 8 else "")
        raise IncompleteError(
            f"{STOPPED}: {len(missing)} of {len(wanted)} slices are missing{where} "
            f"(numbers {listed}, counted from 0){_OR_MULTIBAND * (len(missing) >= len(found))}"
        )


def check_repeats(heads: Heads, rows: Rows, notes: list[str]) -> None:
    """Averaging the readouts of one image is right only if the counters say that they repeat."""
    counters = heads["idx"][rows]
    cells = counters[LINE].astype(np.int64) << 32 | counters[PARTITION].astype(np.int64) << 16
    repeats = len(rows) - len(np.unique(cells | counters["average"]))
    if repeats > _MOST_REPEATED * len(rows):
        raise RefusedError(
            f"the counters do not describe the scan: {repeats} of an image's {len(rows)} readouts "
            "repeat a line without counting an average, an echo or a slice"
        )
    if repeats:
        notes.append("a few lines were measured again without a counter, and were averaged")
