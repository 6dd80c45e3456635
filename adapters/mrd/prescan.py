"""Coil prescans: a coarse volume through the array and through the body coil, for the shading."""

import math
from dataclasses import dataclass

import numpy as np

from adapters.mrd.header import Header
from adapters.mrd.io.raw import RawScan
from adapters.mrd.noise import MeasurementStore, file_name, measure_noise
from adapters.mrd.plan.grid import Grid, make_grid
from adapters.mrd.readouts import AUXILIARY, LINE, NOISE, PARTITION, Rows, group_by, has, select
from adapters.scan import RefusedError
from recon_core.finishing.shading import Prescan
from recon_core.finishing.volumes import Floats, VoxelGrid
from recon_core.physics.fourier import resized, to_image, to_kspace
from recon_core.types import ComplexArray

MAX_BODY_CHANNELS = 2
MIN_SIZE, MAX_SIZE = 8, 48  # of each axis. Only the centre of a finer prescan's k-space is used.
MIN_SAMPLED = 0.7  # An ellipse fills 0.79 of its rectangle.
MAX_TABLE_SHIFT_MM = 2.0
_DEAD_CHANNEL = 1e-5  # of the strongest noise variance, as in the reconstruction
_BLOCK = 256


@dataclass(frozen=True)
class _Stored:
    """Magnitudes [partitions, lines, readout] with the standard's Fourier sign.

    Attributes:
        whitened: The array's after noise whitening, which changes the shading too.
        placement: The centre's position, and the step along each axis, [4, 3].
    """

    body: Floats
    array: Floats
    whitened: Floats
    placement: Floats
    table_mm: Floats
    channels: int


class PrescanStore(MeasurementStore):
    """Prescans by scanner and measurement id."""

    content = "prescan"

    def take_from(self, raw: RawScan, header: Header) -> tuple[bool, tuple[str, ...]]:
        """Whether the measurement is a coil prescan, which later scans may then name, and notes."""
        selection = select(raw.heads, header.vendor, header.protocol.name)
        channels, measurement_id = raw.heads["active_channels"], header.protocol.measurement_id
        rows = np.flatnonzero(~has(raw.heads["flags"], NOISE | AUXILIARY))
        counts = np.unique(channels[rows])
        has_both_coils = len(counts) == 2 and 0 < counts[0] <= MAX_BODY_CHANNELS
        is_image = len(np.unique(channels[selection.imaging])) == 1
        if is_image or not (has_both_coils and measurement_id):
            return False, ()
        (_, body), (_, array) = group_by(rows, channels)
        try:
            stored = _measure(raw, header, body, array, selection.noise)
        except RefusedError as error:
            return False, (f"the coil prescan cannot be used: {error}",)
        name = file_name(header, measurement_id)
        if not self._read(name):  # The first stays, as earlier scans have used it.
            self._write(name, vars(stored))
        return True, ("a coil prescan, kept for the scans that name it",)

    def find(
        self, header: Header, head: np.void, fft_sign: int, has_noise: bool
    ) -> tuple[Prescan | None, tuple[str, ...]]:
        """The prescan of the scan that has the image readout `head`, or a note on why not."""
        if not (named := header.dependencies.get("senmap")):
            return _none("the header names none")
        if not (fields := self._read(name := file_name(header, named))):
            return _none("it has not been received, or cannot be used")
        stored = _Stored(**fields)
        if stored.channels != head["active_channels"]:
            return _none("it has other channels than the image")
        if not math.dist(stored.table_mm, _table_mm(header, head)) <= MAX_TABLE_SHIFT_MM:
            return _none("the table has moved since")
        # The other Fourier sign mirrors the volume about its centre.
        centre, steps = stored.placement[0], fft_sign * stored.placement[1:]
        grid = VoxelGrid(centre - np.array(stored.body.shape) // 2 @ steps, steps)
        whitened = stored.whitened if has_noise else stored.array
        return Prescan(stored.body, stored.array, whitened, grid, name[:12]), ()


def _none(why: str) -> tuple[None, tuple[str, ...]]:
    return None, (f"no coil prescan corrects the shading, as {why}",)


def _measure(raw: RawScan, header: Header, body: Rows, array: Rows, noise_rows: Rows) -> _Stored:
    heads, head = raw.heads, raw.heads[array[0]]
    space = int(head["encoding_space_ref"])
    if space >= len(header.encodings) or not header.encodings[space].is_3d:
        raise RefusedError("it is no 3D scan")
    rows = np.concatenate([array, body])
    for name in ("number_of_samples", "center_sample", "position", "read_dir", "phase_dir"):
        if (heads[name][rows] != head[name]).any():
            raise RefusedError(f"its readouts differ in {name}")
    grid = make_grid(header.encodings[space], heads[rows])
    through_body, through_array = (_coil_images(raw, part, grid) for part in (body, array))

    directions = np.array([head[name] for name in ("slice_dir", "phase_dir", "read_dir")], float)
    extents = [(axis.spacing or 0) * axis.padded for axis in (grid.z, grid.y, grid.x)]
    if not (all(extents) and np.allclose(directions @ directions.T, np.eye(3), atol=0.02)):
        raise RefusedError("it has no field of view or no orientation")
    steps = directions * np.divide(extents, through_body.shape[:3])[:, None]

    whitened, channels = through_array, through_array.shape[-1]
    noise = measure_noise(raw, noise_rows, header, channels) if len(noise_rows) else None
    if noise and len(noise.covariance) == channels:
        variances, modes = np.linalg.eigh(noise.covariance)
        alive = variances > _DEAD_CHANNEL * variances[-1]
        gains = np.sqrt(variances[-1] / variances[alive])
        whitened = through_array @ (modes.conj()[:, alive] * gains).astype(np.complex64)
    volumes = [np.linalg.norm(coils, axis=-1) for coils in (through_body, through_array, whitened)]
    placement = np.vstack([head["position"], steps])
    if not all(np.isfinite(part).all() and part.any() for part in (*volumes, placement)):
        raise RefusedError("it is empty or not finite")
    return _Stored(volumes[0], volumes[1], volumes[2], placement, _table_mm(header, head), channels)


def _coil_images(raw: RawScan, rows: Rows, grid: Grid) -> ComplexArray:
    """[partitions, lines, readout, coils]."""
    depth, height, width = (min(axis.size, MAX_SIZE) for axis in (grid.z, grid.y, grid.x))
    counters = raw.heads["idx"][rows]
    z = counters[PARTITION].astype(int) + grid.z.offset - grid.z.size // 2 + depth // 2
    y = counters[LINE].astype(int) + grid.y.offset - grid.y.size // 2 + height // 2
    inside = (z >= 0) & (z < depth) & (y >= 0) & (y < height)
    rows, z, y = rows[inside], z[inside], y[inside]
    counts = np.zeros((depth, height), np.float32)
    np.add.at(counts, (z, y), 1)
    if (counts > 0).mean() < MIN_SAMPLED or min(depth, height, width) < MIN_SIZE:
        raise RefusedError("too few of its lines were measured")
    head = raw.heads[rows[0]]
    kept, columns = grid.columns(head)
    kspace = np.zeros((depth, height, width, head["active_channels"]), np.complex64)
    with np.errstate(all="ignore"):
        for start in range(0, len(rows), _BLOCK):
            block = slice(start, start + _BLOCK)
            lines = np.zeros((len(rows[block]), grid.oversampled, kspace.shape[-1]), np.complex64)
            lines[:, columns] = raw.samples(rows[block])[..., kept].swapaxes(1, 2)
            lines = to_kspace(resized(to_image(lines, 1), grid.x.size, 1), 1)
            np.add.at(kspace, (z[block], y[block]), resized(lines, width, 1))
        # Ringing would enter the ratio, and blur flatten it, so only the outer half tapers.
        radius = np.linalg.norm(
            np.meshgrid(*map(_frequencies, kspace.shape[:3]), indexing="ij"), axis=0
        )
        window = (
            np.cos(np.pi * np.clip(2 * radius - 0.5, 0, 0.5)) / np.maximum(counts, 1)[..., None]
        )
        return to_image(kspace * window.astype(np.float32)[..., None], (0, 1, 2))


def _frequencies(size: int) -> Floats:
    return (np.arange(size) - size // 2) / size


def _table_mm(header: Header, head: np.void) -> Floats:
    stated = header.protocol.table_position_mm
    return np.array(stated or head["patient_table_position"] * header.vendor.table_unit_mm, float)
