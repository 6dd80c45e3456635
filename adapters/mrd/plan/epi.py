"""The planner of EPI: each readout is put on an even grid, and freed of its odd-even phase."""

from dataclasses import dataclass, replace

import numpy as np

from adapters.mrd.header.encoding import EncodingSpace, Space
from adapters.mrd.io.raw import Readouts
from adapters.mrd.plan.cartesian import sort_readouts
from adapters.mrd.plan.checks import require_one_length
from adapters.mrd.plan.echo_trains import phase_ramp
from adapters.mrd.plan.ghosts import odd_even_phases
from adapters.mrd.plan.grid import centre_sample, kept_samples
from adapters.mrd.plan.screening import screen
from adapters.mrd.plan.source import Floats, Indices, SeriesPlan, Source
from adapters.mrd.readouts import REVERSE, Heads, Rows, has
from adapters.scan import RefusedError
from recon_core.physics.fourier import resized, to_kspace
from recon_core.types import ComplexArray

_UNKNOWN = "the EPI readout's trajectory cannot be known"
_RAMP_TIMES = ("rampuptime", "flattoptime", "rampdowntime")
_MAX_SAMPLES, _MAX_OVERSAMPLING = 1024, 4
_REGULARISATION = 1e-3


@dataclass(frozen=True)
class _Gridding:
    """How one kind of readout becomes pixels.

    Attributes:
        matrix: [samples, pixels], with zeros for the samples to discard.
        lag: How far each sample falls behind a constant gradient, in cycles per field of view.
    """

    matrix: ComplexArray
    lag: Floats


@dataclass(frozen=True)
class _Regridded:
    """Readouts that all run forward on one grid, without oversampling.

    Attributes:
        kinds: Each readout's index into `griddings`.
        shifts: Each one's distance from the isocentre along the readout, in fields of view.
        phases: The offset and slope to take from each.
    """

    heads: Heads
    original: Readouts
    griddings: list[_Gridding]
    kinds: Indices
    shifts: Floats
    phases: Floats

    def samples(self, rows: Rows) -> ComplexArray:
        size = self.griddings[0].matrix.shape[1]
        pixels = np.empty((len(rows), self.heads["active_channels"][rows[0]], size), np.complex64)
        with np.errstate(all="ignore"):
            for kind in np.unique(self.kinds[rows]):
                gridding, chosen = self.griddings[kind], self.kinds[rows] == kind
                # The receiver shifts the field of view by one frequency, which is wrong on a ramp.
                shift = np.exp(-2j * np.pi * self.shifts[rows[chosen], None, None] * gridding.lag)
                data = self.original.samples(rows[chosen]) * shift.astype(np.complex64)
                pixels[chosen] = np.tensordot(data, gridding.matrix, 1)
            return to_kspace(pixels * phase_ramp(-self.phases[rows, None], size), 2)


def plan_epi(source: Source) -> list[SeriesPlan]:
    heads = source.raw.heads
    if not alternates(heads, source.rows):
        raise RefusedError(
            "the header describes EPI, but no flags tell its forward from its reversed readouts"
        )
    source = screen(source)
    require_one_length(heads, source.rows)
    regridded, encodings = _regrid(source)
    source = source.noting(
        raw=regridded,
        header=replace(source.header, encodings=encodings),
        encoding=encodings[heads["encoding_space_ref"][source.rows[0]]],
        navigators=_like(heads, source.navigators, source.rows[0]),
        has_zero_samples=False,
    )
    phases, notes = odd_even_phases(source, has(heads["flags"], REVERSE))
    return sort_readouts(source.noting(*notes, raw=replace(regridded, phases=phases)))


def alternates(heads: Heads, rows: Rows) -> bool:
    reverse = has(heads["flags"][rows], REVERSE)
    return bool(reverse.any() and not reverse.all())


def _like(heads: Heads, rows: Rows, model: int) -> Rows:
    shape = ["number_of_samples", "active_channels"]
    return rows[heads[shape][rows] == heads[shape][model]]


def _regrid(source: Source) -> tuple[_Regridded, tuple[EncodingSpace, ...]]:
    """The readouts without their odd-even correction, and encoding spaces that describe them."""
    heads, encoding, head = source.raw.heads, source.encoding, source.raw.heads[source.rows[0]]
    fov = min(encoding.recon.fov[0] or np.inf, encoding.encoded.fov[0]) or encoding.recon.fov[0]
    size = round(
        encoding.encoded.matrix[0]
        * (fov / encoding.encoded.fov[0] if encoding.encoded.fov[0] else 1)
    )
    if not 4 <= size <= head["number_of_samples"] <= _MAX_SAMPLES:
        raise RefusedError(
            f"{_UNKNOWN}: it has {head['number_of_samples']} samples for a matrix of {size}"
        )
    k, step = _positions(encoding, head, size)
    griddings = [_gridding(head, sign * k, sign * step, size) for sign in (1, -1)]
    kinds = has(heads["flags"], REVERSE).astype(np.intp)
    if len(reference := source.reference):
        require_one_length(heads, reference)
        if not alternates(heads, reference):
            kinds[reference] = len(griddings)
            griddings.append(_reference_gridding(source, size, fov))
        elif len(_like(heads, reference, source.rows[0])) < len(reference):
            raise RefusedError(f"{_UNKNOWN}: its calibration lines have another length")

    made = heads.copy()
    made["flags"] &= ~np.uint64(REVERSE)
    made["number_of_samples"], made["center_sample"] = size, size // 2
    made["discard_pre"] = made["discard_post"] = 0
    with np.errstate(all="ignore"):
        # The dwell time of even samples with the same noise.
        made["sample_time_us"] /= np.square(np.abs(griddings[0].matrix)).sum() / size
        shifts = np.nan_to_num(
            (heads["position"] * heads["read_dir"]).sum(1) / fov, posinf=0, neginf=0
        )
    encodings = tuple(
        replace(each, encoded=Space((size, *each.encoded.matrix[1:]), (fov, *each.encoded.fov[1:])))
        for each in source.header.encodings
    )
    phases = np.zeros((len(heads), 2))
    return _Regridded(made, source.raw, griddings, kinds, shifts.astype(float), phases), encodings


def _positions(encoding: EncodingSpace, head: np.void, size: int) -> tuple[Floats, float]:
    """Of a forward readout's samples, and their step on the flat top, in cycles per view."""
    count, stated = int(head["number_of_samples"]), encoding.trajectory_parameters
    up, flat, down = (stated.get(name, 0) for name in _RAMP_TIMES)
    if abs(centre_sample(head) - count / 2) > 2 + count / 32:
        raise RefusedError(f"{_UNKNOWN}: its echo is not centred")
    centred = np.arange(count) - (count - 1) / 2
    if not up and not down:
        if count % size or count > _MAX_OVERSAMPLING * size or head["trajectory_dimensions"]:
            raise RefusedError(f"{_UNKNOWN}: the header gives no ramp times")
        return centred * size / count, size / count
    dwell, total = stated.get("dwelltime") or float(head["sample_time_us"]), up + flat + down
    if not (min(up, down, dwell) > 0.01 and flat >= 0 and count * dwell <= total + dwell < 1e6):
        raise RefusedError(f"{_UNKNOWN}: its ramp times do not hold {count} samples")

    def area(times: Floats) -> Floats:
        """Under a trapezoid of height 1, up to each time from its middle."""
        times = np.clip(times + total / 2, 0, total)
        rising, falling = np.minimum(times, up), np.maximum(times - up - flat, 0)
        return rising**2 / (2 * up) + times - rising - falling**2 / (2 * down)

    start, end = area(np.array([-1, 1]) * count * dwell / 2)
    k = size * (area(centred * dwell) - (flat + (up + down) / 2) / 2) / (end - start)
    step = size * dwell / (end - start)
    if not 1 / _MAX_OVERSAMPLING / 2 <= step <= 1.05:
        raise RefusedError(f"{_UNKNOWN}: its ramp times do not fit a matrix of {size}")
    return k, step


def _gridding(head: np.void, k: Floats, step: float, size: int) -> _Gridding:
    """Fits the pixels of all that the samples resolve, which keeps outside signal out."""
    width, kept = max(size, int(size / abs(step) + 1e-6)), kept_samples(head)
    waves = (
        np.exp(-2j * np.pi * np.outer(k[kept], np.arange(width) - width // 2) / size) / size**0.5
    )
    normal = waves.conj().T @ waves + _REGULARISATION * np.eye(width)
    matrix = np.zeros((len(k), size), np.complex64)
    matrix[kept] = resized(np.linalg.solve(normal, waves.conj().T), size, 0).T
    middle = len(k) // 2
    return _Gridding(matrix, k - k[middle] - step * (np.arange(len(k)) - middle))


def _reference_gridding(source: Source, size: int, fov: float) -> _Gridding:
    """Of a gradient-echo reference scan, which has even samples and no ghost."""
    head, image = source.raw.heads[[source.reference[0], source.rows[0]]]
    own, count = (
        source.header.encodings[head["encoding_space_ref"]].encoded,
        int(head["number_of_samples"]),
    )
    if head["encoding_space_ref"] == image["encoding_space_ref"] or not own.fov[0]:
        step = 1 / round(image["number_of_samples"] / size)
    else:
        step = fov / own.fov[0] * min(1, own.matrix[0] / count)
    if not 1 / _MAX_OVERSAMPLING <= step <= 1.01 or has(head["flags"], REVERSE):
        raise RefusedError("the calibration scan has another field of view than the image")
    k = (np.arange(count) - centre_sample(head)) * step
    used = np.isin(np.arange(count), kept_samples(head)) & (np.abs(k + 0.25) < size / 2)
    waves = np.exp(2j * np.pi * np.outer(k, np.arange(size) - size // 2) / size)
    return _Gridding(
        (waves * used[:, None] * step / size**0.5).astype(np.complex64), np.zeros(count)
    )
