"""Noise measurements: their covariance, their store, and which one describes a scan."""

import hashlib
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from adapters.mrd.header import Header
from adapters.mrd.io.raw import RawScan
from adapters.mrd.limits import Limits
from adapters.mrd.plan.grid import kept_samples
from adapters.mrd.plan.source import SeriesPlan
from adapters.mrd.readouts import Rows, group_by, select
from adapters.scan import RefusedError
from recon_core.files import write_durably
from recon_core.types import ComplexArray

FORMAT = 1
_BLOCK = 64
_MAX_EXCESS = 100
_OUTER_LINES = 16


@dataclass(frozen=True)
class Noise:
    """The covariance [coils, coils] of one sample taken over `dwell_us`."""

    covariance: NDArray[np.complex128]
    dwell_us: float
    coil_names: tuple[str, ...]

    def for_coils(self, names: tuple[str, ...], count: int) -> "Noise | None":
        """In the order of another scan's channels. None if those are not the same channels."""
        own = self.coil_names
        if len(own) == len(self.covariance) and len(names) == count and own != names:
            if len(set(own)) < len(own) or not set(names) <= set(own):
                return None
            order = [own.index(name) for name in names]
            return Noise(self.covariance[np.ix_(order, order)], self.dwell_us, names)
        return self if count == len(self.covariance) else None

    def at_dwell(self, dwell_us: float) -> ComplexArray:
        known = 0.01 < dwell_us < 1e5 and 0.01 < self.dwell_us < 1e5
        return (self.covariance * (self.dwell_us / dwell_us if known else 1)).astype(np.complex64)

    def accounts_for(self, outer: ComplexArray, dwell_us: float) -> bool:
        """Whether samples [coils, count] far out in k-space are about as quiet as this says.

        What signal is left there does not reach the weakest combination of coils.
        """
        outer = np.nan_to_num(outer).astype(np.complex128)
        weakest = np.linalg.eigvalsh(outer @ outer.conj().T / outer.shape[1])[0]
        return bool(weakest < _MAX_EXCESS * np.linalg.eigvalsh(self.at_dwell(dwell_us))[-1])


@dataclass(frozen=True)
class FoundNoise:
    """A noise measurement if there is a usable one, and words for where it came from."""

    noise: Noise | None = None
    origin: str | None = None
    notes: tuple[str, ...] = ()


def measure_noise(raw: RawScan, rows: Rows, header: Header, coils: int | None) -> Noise | None:
    """From the largest group of like readouts, with `coils` channels if there is such a group.

    A receiver's filter falls off at the edges of its band, so only the central half counts. That
    measures what the header's relative noise bandwidth would only assume.
    """
    heads = raw.heads
    keys = (heads["active_channels"], heads["number_of_samples"])
    (channels, _), rows = max(
        group_by(rows, *keys), key=lambda group: (group[0][0] == coils, len(group[1]))
    )
    head = heads[rows[0]]
    kept = kept_samples(head)
    length = len(kept)
    if not channels or len(rows) * length < 4 * channels:
        return None
    central = np.abs(fft.fftfreq(length)) <= 0.25
    total = np.zeros((channels, channels), np.complex128)
    with np.errstate(all="ignore"):
        for start in range(0, len(rows), _BLOCK):
            data = raw.samples(rows[start : start + _BLOCK])[..., kept].astype(np.complex128)
            band = fft.fft(data, norm="ortho")[..., central].swapaxes(0, 1).reshape(channels, -1)
            total += band @ band.conj().T
        covariance = total / (len(rows) * central.sum())
        if not 1e-30 < np.abs(covariance).max() < 1e30:
            return None
    return Noise(covariance, float(head["sample_time_us"]), header.coil_names)


class MeasurementStore:
    """Arrays that later scans may name. With a folder, they outlast the process."""

    content: str

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._recent: dict[str, dict[str, Any]] = {}

    def _write(self, name: str, fields: dict[str, Any]) -> None:
        self._recent[name] = fields
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
            np.savez(content := BytesIO(), format=FORMAT, **fields)
            write_durably(self._folder / name, content.getvalue())

    def _read(self, name: str) -> dict[str, Any] | None:
        if name in self._recent or not self._folder or not (self._folder / name).exists():
            return self._recent.get(name)
        with np.load(self._folder / name) as file:
            fields = dict(file)
        if fields.pop("format") != FORMAT:
            raise RefusedError(
                f"the stored {self.content} was written by a newer version of BiasRecon"
            )
        return fields


class NoiseStore(MeasurementStore):
    """Noise by scanner and measurement id."""

    content = "noise"

    def take_from(self, raw: RawScan, header: Header, limits: Limits) -> FoundNoise:
        """A measurement's own noise, which later scans may then name."""
        selection = select(raw.heads, header.vendor, header.protocol.name)
        channels = raw.heads["active_channels"]
        if not len(selection.noise):
            return FoundNoise()
        limits.check("coils", channels[selection.noise].max(), "the noise scan's number of coils")
        coils = int(channels[selection.imaging[0]]) if len(selection.imaging) else None
        noise = measure_noise(raw, selection.noise, header, coils)
        if noise is None:
            note = "the noise readouts are too few, empty or not finite, and were not used"
            return FoundNoise(notes=(note,))
        if header.protocol.measurement_id and not self._keep(header, noise):
            note = "other noise is already stored under this measurement id, and stays"
            return FoundNoise(noise, "in scan", (note,))
        return FoundNoise(noise, "in scan")

    def _keep(self, header: Header, noise: Noise) -> bool:
        """False if other noise has this id. That stays, as earlier scans have used it."""
        measurement_id = header.protocol.measurement_id
        if (known := self.find(header, measurement_id)) is not None:
            return known.covariance.shape == noise.covariance.shape and np.allclose(
                known.covariance, noise.covariance, rtol=1e-4, atol=0
            )
        self._write(file_name(header, measurement_id), vars(noise))
        return True

    def find(self, header: Header, measurement_id: str) -> Noise | None:
        if not (stored := self._read(file_name(header, measurement_id))):
            return None
        names = tuple(map(str, stored["coil_names"]))
        return Noise(stored["covariance"], float(stored["dwell_us"]), names)


def file_name(header: Header, measurement_id: str) -> str:
    """A measurement id may hold a patient's number, so no file is named after it."""
    key = f"{header.scanner.serial}\0{measurement_id}"
    return hashlib.sha256(key.encode()).hexdigest()[:32] + ".npz"


def choose_noise(plan: SeriesPlan, own: FoundNoise, store: NoiseStore) -> FoundNoise:
    """The scan's own noise, or else the one that it names."""
    header, notes = plan.source.header, list(own.notes)
    candidates = [(own.noise, own.origin)] if own.noise else []
    if named := header.dependencies.get("noise"):
        if earlier := store.find(header, named):
            candidates.append((earlier, f"measurement {named}"))
        elif not own.noise:
            notes.append("the noise measurement that the header names has not been received")
    for noise, origin in candidates:
        matched = noise.for_coils(header.coil_names, plan.source.coils)
        if matched is None:
            notes.append("a noise scan was not used, because its channels differ from the image's")
        elif not matched.accounts_for(_corners(plan), plan.dwell_us):
            notes.append("a noise scan was not used, because the image data is far noisier")
        else:
            return FoundNoise(matched, origin, tuple(notes))
    return FoundNoise(notes=tuple(notes))


def _corners(plan: SeriesPlan) -> ComplexArray:
    """[coils, samples] from the outermost lines, on the side farthest from the echo."""
    raw, data, grid = plan.source.raw, plan.volumes[0].data, plan.grid
    if (points := plan.volumes[0].points) is not None:
        rows, used = data.rows[:_OUTER_LINES], kept_samples(raw.heads[data.rows[0]])
        outer = used[np.argsort(np.linalg.norm(points[0], axis=1))[-(len(used) // 8 + 1) :]]
        return raw.samples(rows)[..., outer].swapaxes(0, 1).reshape(plan.source.coils, -1)
    radius = np.hypot(data.y / grid.y.size - 0.5, data.z / grid.z.size - 0.5)
    rows = np.sort(data.rows[np.argsort(radius)[-_OUTER_LINES:]])
    kept, indices = grid.columns(raw.heads[rows[0]])
    outer = np.argsort(np.abs(indices - grid.oversampled // 2))[-(len(indices) // 4 + 1) :]
    return raw.samples(rows)[..., kept][..., outer].swapaxes(0, 1).reshape(plan.source.coils, -1)
