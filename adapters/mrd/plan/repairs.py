"""Repairing a header where the readouts leave no doubt about what it should have said."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from adapters.mrd.header.encoding import Limit, Space
from adapters.mrd.io.raw import Amended, Readouts
from adapters.mrd.plan.grid import CONTRADICTION
from adapters.mrd.plan.source import Source
from adapters.mrd.readouts import LINE, PARTITION, REVERSE, Rows, by_image, has
from adapters.scan import RefusedError


def repair_header(source: Source) -> Source:
    _check_matrix(source)
    source = _depth(_placeholder_limits(source))
    source = _centre(_centre(source, LINE), PARTITION)
    return _directions(_thickness(_oversampling(source)))


def repair_stack(source: Source) -> Source:
    """Of a scan whose partitions alone lie on a grid."""
    _check_matrix(source)
    return _thickness(_centre(_depth(source), PARTITION))


def _check_matrix(source: Source) -> None:
    for space in (source.encoding.encoded, source.encoding.recon):
        sizes = " × ".join(map(str, space.matrix))
        source.limits.check("matrix", max(space.matrix), f"a matrix of {sizes}")
    if not all(source.encoding.encoded.matrix[:2]):
        raise RefusedError("the header gives no encoded matrix size")


def _placeholder_limits(source: Source) -> Source:
    """Line limits of 0 to 0 are a placeholder. The data may stand in if it leaves no doubt."""
    encoding, limit = source.encoding, source.encoding.limits.get(LINE)
    lines = int(source.counters[LINE][source.rows].max()) + 1
    if limit is None or limit.maximum or lines == 1:
        return source
    samples = int(source.raw.heads["number_of_samples"][source.rows[0]])
    (columns, rows, depth), (width, height, _) = encoding.encoded.matrix, encoding.encoded.fov
    if lines <= rows and samples <= columns:
        return source.noting(
            "the header's line limits are a placeholder; the encoded matrix stood in",
            encoding=encoding.with_limit(LINE, Limit(0, rows - 1, rows // 2)),
        )
    if not width or not math.isclose(width / samples, height / lines, rel_tol=0.01):
        raise RefusedError(
            f"{CONTRADICTION}: lines run from 0 to {lines - 1} with {samples} samples, but the "
            f"header's matrix is {columns} × {rows} and its line limits are 0 to 0"
        )
    source.limits.check("matrix", max(samples, lines), f"a matrix of {samples} × {lines}")
    encoding = replace(
        encoding.with_limit(LINE, Limit(0, lines - 1, lines // 2)),
        encoded=Space((samples, lines, depth), encoding.encoded.fov),
        recon=Space((0, 0, encoding.recon.matrix[2]), encoding.recon.fov),
    )
    note = f"the header's matrix is a placeholder; the data gave {samples} × {lines}"
    return source.noting(note, encoding=encoding)


def _depth(source: Source) -> Source:
    """Afterwards, an encoded depth above 1 means a slab."""
    encoding, counters = source.encoding, source.counters[source.rows]
    columns, rows, depth = encoding.encoded.matrix
    if np.ptp(counters[PARTITION]):
        if depth < 2:
            raise RefusedError(f"{CONTRADICTION}: a 2D matrix has readouts in several partitions")
        return source
    partitions, slices = encoding.limits.get(PARTITION), encoding.limits.get("slice")
    if partitions:
        plans_a_slab = partitions.maximum > partitions.minimum
    else:
        plans_a_slab = depth != 1 + max(
            int(counters["slice"].max()), slices.maximum if slices else 0
        )
    if depth <= 1 or (depth > 2 and plans_a_slab):
        return source
    flat = Space((columns, rows, 1), encoding.encoded.fov)
    note = f"the encoded matrix is {depth} deep but has one partition; taken as 2D"
    return source.noting(note, encoding=replace(encoding, encoded=flat))


def _centre(source: Source, counter: str) -> Source:
    name, word = ("line", 5) if counter == LINE else ("partition", 6)
    encoding, own = source.encoding, source.counters["user"][source.rows, word]
    if not source.header.vendor.centres_in_readouts or not (counter == LINE or encoding.is_3d):
        return source
    stated = encoding.centre(counter)
    if not own[0] or np.ptp(own) or abs(int(own[0]) - stated) <= 1:
        return source
    limit = replace(encoding.phase_limit(counter), center=int(own[0]))
    note = f"the header's centre {name} is {stated}; the readouts' own, {own[0]}, was used"
    return source.noting(note, encoding=encoding.with_limit(counter, limit))


def _oversampling(source: Source) -> Source:
    """Some converters count readout oversampling in the encoded matrix, but not in its size."""
    encoded, recon = source.encoding.encoded, source.encoding.recon
    if not all(recon.matrix[:2]) or not math.isclose(encoded.fov[0], recon.fov[0], rel_tol=0.01):
        return source
    factor, remainder = divmod(encoded.matrix[0], recon.matrix[0])
    is_coarser_on_purpose = (
        encoded.matrix[1] * recon.fov[1] >= 1.9 * recon.matrix[1] * encoded.fov[1]
    )
    if factor < 2 or remainder or not recon.fov[0] or is_coarser_on_purpose:
        return source
    wider = Space(encoded.matrix, (factor * encoded.fov[0], *encoded.fov[1:]))
    return source.noting(
        f"the encoded field of view leaves out {factor}-fold readout oversampling, and was widened",
        encoding=replace(source.encoding, encoded=wider),
    )


def _thickness(source: Source) -> Source:
    encoding = source.encoding
    if encoding.is_3d or not source.header.vendor.spacing_for_thickness:
        return source
    recon = Space(encoding.recon.matrix, (*encoding.recon.fov[:2], encoding.encoded.fov[2]))
    return replace(source, encoding=replace(encoding, recon=recon))


def _directions(source: Source) -> Source:
    """Flags each echo whose projections along the readout mirror those of the first."""
    heads, rows = source.raw.heads, source.rows
    if source.header.vendor.flags_reversed_echoes or has(heads["flags"][rows], REVERSE).any():
        return source
    echoes, heads, notes = source.counters["contrast"][rows], heads.copy(), []
    first, *later = (rows[echoes == echo] for echo in np.unique(echoes))
    for own in later:
        echo = int(heads["idx"]["contrast"][own[0]]) + 1
        expected, found = _projections(source.raw, first), _projections(source.raw, own)
        same = mirrored = 0.0
        if found.shape == expected.shape:
            same = np.square(found - expected).sum()
            mirrored = np.square(np.roll(found[:, ::-1], 1, 1) - expected).sum()
        if max(same, mirrored) < 2 * min(same, mirrored) + 0.01:
            raise RefusedError(
                "the converter does not flag reversed readouts, and the data does not tell "
                f"whether echo {echo} is mirrored"
            )
        if mirrored < same:
            heads["flags"][own] |= np.uint64(REVERSE)
            notes.append(f"echo {echo} is reversed without its flag, and was flipped")
    return source.noting(*notes, raw=Amended(heads, source.raw))


def _projections(raw: Readouts, rows: Rows) -> NDArray[np.float64]:
    """[coils, readout] of the middle image, with a norm of 1."""
    images = by_image(raw.heads, rows)
    rows = images[len(images) // 2]
    data = raw.samples(rows[:: 1 + len(rows) // 512]).astype(complex)
    profiles = np.linalg.norm(fft.fft(data), axis=0)
    return profiles / np.linalg.norm(profiles)
