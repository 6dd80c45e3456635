"""Refusing the kinds of sequence that a Cartesian transform would get wrong."""

import re

from adapters.mrd.header import Header
from adapters.mrd.header.encoding import Encoding
from adapters.mrd.readouts import LINE, PARTITION, REVERSE, Heads, Rows, group_by, has
from adapters.scan import RefusedError

EPI = "EPI is not supported"
SPECTROSCOPY = "spectroscopy is not supported"
_MULTIBAND = re.compile(r"(multiband|sms|mb|sliceacceleration)_?(factor)?")


def check_sequence(header: Header, encoding: Encoding, heads: Heads, rows: Rows) -> None:
    """Looks at all that the header and the flags say, since `cartesian` is only a default."""
    kind = header.protocol.sequence_type.lower()
    words = set(re.findall("[a-z]+", kind))
    if "epi" in words or "epi" in (encoding.trajectory, encoding.trajectory_name[-3:]):
        raise RefusedError(f"{EPI}: the header describes an echo-planar sequence")
    if encoding.trajectory not in ("cartesian", ""):
        raise RefusedError(
            f"the trajectory is {encoding.trajectory[:32]!r}; only Cartesian scans are supported, "
            "not radial, spiral or others"
        )
    if shape := re.search("radial|spiral|propell[eo]r|blade", encoding.trajectory_name):
        raise RefusedError(f"the header describes a {shape[0]} trajectory, which is not Cartesian")
    if words & {"chemicalshiftimaging", "csi", "svs", "fid", "spectroscopy"}:
        raise RefusedError(f"{SPECTROSCOPY}: the header describes a spectroscopic sequence")
    if encoding.multiband > 1 or any(
        _MULTIBAND.fullmatch(name) and re.fullmatch(r"[2-9](\.0*)?", value)
        for name, value in header.parameters.items()
    ):
        raise RefusedError("simultaneous multi-slice (multiband) scans are not supported")

    counters, reverse = heads["idx"], has(heads["flags"], REVERSE)
    for _, echo in group_by(rows, counters["contrast"], counters["set"]):
        if reverse[echo].any() and not reverse[echo].all():
            raise RefusedError(f"{EPI}: the readouts of one image alternate in direction")
    unencoded = not counters[LINE][rows].any() and not counters[PARTITION][rows].any()
    if unencoded and heads["number_of_samples"][rows[0]] > 4 * encoding.encoded.matrix[0] > 0:
        raise RefusedError(f"{SPECTROSCOPY}: the readouts have no spatial encoding")
