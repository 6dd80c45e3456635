"""Checks a scan's `Measurements`, and reads batches from them."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Generic

import numpy as np

from recon_core.physics.batch import (
    FITTED_CENTRE,
    Batch,
    Calibration,
    Image,
    Packed,
    Scattered,
    ScatteredCalibration,
)
from recon_core.physics.fourier import centre, crop
from recon_core.physics.sampling import (
    MAX_CALIBRATION,
    MIN_CALIBRATION,
    full_centre,
    has_whole_lines,
    real_parts,
    sampling_mask,
)
from recon_core.types import Cartesian, ComplexArray, InputError, Mask, Measurements, Trajectory

# A slice's maps and scale come from about so many of its frames, and some times of each contrast.
CALIBRATION_FRAMES, MIN_CALIBRATION_TIMES = 64, 8
# Frames whose mean differs more than this from the strongest are contrasts, whose phases disagree.
MAX_MEAN_DIFFERENCE = 0.3
MAX_POOLED_SAMPLES = 16_000

AnyCalibration = Calibration | ScatteredCalibration


class Reader(ABC, Generic[Image]):
    """Hands out any images of a scan as a batch. Each kind of sampling has its own.

    Attributes:
        shape: That of one image, [phase, readout].
        is_measured: Whether an image has any samples, [frames, slices].
    """

    shape: tuple[int, int]
    is_measured: Mask
    shifts: tuple[float, ...] = ()

    def __init__(self, measurements: Measurements, first_slice: int):
        self.measurements, self._first_slice = measurements, first_slice
        self.has_frame_axis = len(measurements.kspace.shape) == 5
        self.frames, self.slices, self.coils = (1, *measurements.kspace.shape)[-5:-2]
        self.times = self.frames // measurements.contrasts
        self._shared: dict[int, tuple[AnyCalibration, Image]] = {}  # of the latest slice

    @property
    def bands(self) -> int:
        return len(self.shifts) or 1

    @property
    def pixels(self) -> int:
        return self.bands * self.shape[0] * self.shape[1]

    @property
    def acceleration(self) -> float:
        """That of the typical image."""
        measured = np.argwhere(self.is_measured)[:: 1 + self.is_measured.sum() // 8]
        return float(np.median([self._acceleration(*place) for place in measured] or 1))

    @abstractmethod
    def pattern(self, index: int) -> bytes:
        """Equal for slices of a single frame that can share a batch."""

    def read(self, frames: range, slices: range) -> Batch[Image]:
        """Slices with one pattern, or frames of one slice."""
        images = [self._image(frame, index) for frame in frames for index in slices]
        numbers = [(self._first_slice + s) * self.frames + f for f in frames for s in slices]
        if self.frames > 1:
            if slices[0] not in self._shared:
                self._shared = {slices[0]: self._shared_by_frames(slices[0])}
            calibration, key_frame = self._shared[slices[0]]
        else:
            parts = [
                self._reference(s) or self._centre(i) for s, i in zip(slices, images, strict=True)
            ]
            kspace = np.concatenate([part.kspace for part in parts])
            calibration, key_frame = parts[0]._replace(kspace=kspace), None
        noise = self.measurements.noise
        # Joined diffusion volumes take on each other's contrast, which biases the ADC.
        may_join = not self._is_diffusion
        return Batch(images, numbers, calibration, noise, key_frame, self.shifts, may_join)

    @cached_property
    def _is_diffusion(self) -> bool:
        layouts = self.measurements.layouts
        return any(frame.b_value is not None for layout in layouts for frame in layout.frames)

    @abstractmethod
    def _image(self, frame: int, index: int) -> Image: ...

    @abstractmethod
    def _acceleration(self, frame: int, index: int) -> float: ...

    @abstractmethod
    def _centre(self, image: Image) -> Any:
        """The calibration that an image holds itself."""

    @abstractmethod
    def _pooled(self, centres: list[Any], strongest: Any) -> AnyCalibration:
        """That of several frames together."""

    def _reference(self, index: int) -> Calibration | None:
        """A separate scan's, if there is one."""
        if self.measurements.calibration is None:
            return None
        kspace = self.measurements.calibration[index * self.bands : (index + 1) * self.bands]
        _require_finite(kspace, "calibration data", index)
        mask = np.logical_and.reduce([sampling_mask(band) for band in kspace])
        shape = np.minimum(mask.shape, MAX_CALIBRATION)
        return Calibration(crop(kspace, *shape)[None], crop(mask, *shape), is_separate=True)

    def _stored(self, frame: int, index: int) -> ComplexArray:
        return self.measurements.kspace[(frame, index) if self.has_frame_axis else index]

    def _for_each_image(self, array: Any, *shape: int) -> Any:
        try:
            return np.broadcast_to(array, (self.frames, self.slices, *shape))
        except ValueError:
            kspace = list(self.measurements.kspace.shape)
            raise InputError(f"the sampling does not fit k-space of {kspace}") from None

    def _shared_by_frames(self, index: int) -> tuple[AnyCalibration, Image]:
        """A slice's calibration, and its strongest frame."""
        count = max(CALIBRATION_FRAMES // self.measurements.contrasts, MIN_CALIBRATION_TIMES)
        measured = self.is_measured[:, index].reshape(-1, self.times)
        frames = np.flatnonzero(measured & (measured.cumsum(1) <= count)).tolist()
        centres = {frame: self._centre(self._image(frame, index)) for frame in frames}
        key = max(centres, key=lambda frame: _norm(centres[frame].kspace))
        if self.times > 1:
            frames = [frame for frame in frames if frame // self.times == key // self.times]
        calibration = self._reference(index) or self._pooled(
            [centres[f] for f in frames], centres[key]
        )
        return calibration, self._image(key, index)


class CartesianReader(Reader[Packed]):
    def __init__(self, measurements: Measurements, sampling: Cartesian | None, first_slice: int):
        super().__init__(measurements, first_slice)
        sampling = sampling or self._infer_sampling()
        rows, samples = measurements.kspace.shape[-2:]
        self.shape, self.shifts = (sampling.lines.shape[-1], samples), sampling.shifts
        self._lines = self._for_each_image(sampling.lines, self.shape[0])
        self._points = self._for_each_image(
            True if sampling.points is None else sampling.points, *self.shape
        )
        if self._lines.sum(-1).max() > rows:
            raise InputError(f"the sampling has more lines than the {rows} of the k-space")
        self.is_measured = self._lines.any(-1)

    def pattern(self, index: int) -> bytes:
        reference = self._reference(index)
        return self._mask(0, index).tobytes() + (reference.mask.tobytes() if reference else b"")

    def _mask(self, frame: int, index: int) -> Mask:
        return self._lines[frame, index, :, None] & self._points[frame, index]

    def _image(self, frame: int, index: int) -> Packed:
        mask, stored = self._mask(frame, index), self._stored(frame, index)
        rows = mask[self._lines[frame, index]] if self.measurements.sampling else mask
        samples = np.asarray(stored, np.complex64).take(np.flatnonzero(rows.any(1)), 1)
        _require_finite(samples, "k-space", index)
        return Packed(samples, mask)

    def _acceleration(self, frame: int, index: int) -> float:
        """Columns without any sample, as of an asymmetric echo, cost sharpness and fold nothing."""
        mask = self._mask(frame, index)
        return self.bands / mask[:, mask.any(0)].mean()

    def _centre(self, image: Packed) -> Calibration:
        lines, columns = map(centre, image.shape, np.minimum(image.shape, MAX_CALIBRATION))
        rows, mask = (np.cumsum(image.mask.any(1)) - 1)[lines], image.mask[lines, columns]
        kspace = image.samples[:, rows, columns] * mask
        return Calibration(kspace[None, None], mask, is_separate=False)

    def _pooled(self, centres: list[Calibration], strongest: Calibration) -> Calibration:
        """The frames' mean, which has more lines and less noise, unless they differ too much."""
        counts = np.array([each.mask for each in centres], np.float32).sum(0)
        mean = sum(each.kspace / counts.clip(1) for each in centres)
        difference = _norm(mean * strongest.mask - strongest.kspace)
        is_enough = min(full_centre(strongest.mask)) >= MIN_CALIBRATION
        if is_enough and difference > MAX_MEAN_DIFFERENCE * _norm(strongest.kspace):
            return strongest
        return Calibration(np.asarray(mean), counts > 0, is_separate=False)

    def _infer_sampling(self) -> Cartesian:
        """From the zeros of k-space that has all its lines."""
        masks = []
        for frame, index in np.ndindex(self.frames, self.slices):
            stored = self._stored(frame, index)
            _require_finite(stored, "k-space", index)
            mask = sampling_mask(stored)
            masks.append(mask[:, :1].copy() if has_whole_lines(mask) else mask)
        points = np.stack(np.broadcast_arrays(*masks))
        points = points.reshape(self.frames, self.slices, *points.shape[1:])
        return Cartesian(np.asarray(points.any(-1)), points)


class TrajectoryReader(Reader[Scattered]):
    def __init__(self, measurements: Measurements, sampling: Trajectory, first_slice: int):
        super().__init__(measurements, first_slice)
        self.shape = (int(sampling.shape[0]), int(sampling.shape[1]))
        points = np.asarray(sampling.points, np.float32)
        self._points = self._for_each_image(points, *measurements.kspace.shape[-2:], 2)
        self.is_measured = self._for_each_image(np.any(np.isfinite(points).all(-1), (-2, -1)))

    def pattern(self, index: int) -> bytes:
        return self._points[0, index].tobytes()

    def _image(self, frame: int, index: int) -> Scattered:
        points, stored = self._points[frame, index], self._stored(frame, index)
        samples = np.zeros((self.coils, *points.shape[:2]), np.complex64)
        samples[:, : stored.shape[1]] = stored
        samples[:, ~np.isfinite(points).all(-1)] = 0
        _require_finite(samples, "k-space", index)
        return Scattered(samples, points, self.shape)

    def _acceleration(self, frame: int, index: int) -> float:
        """The cells of k-space's disc, over those that hold a sample."""
        points = self._points[frame, index]
        rows, columns = np.rint(points[np.isfinite(points).all(-1)]).T
        return max(1, np.pi / 4 * self.pixels / len(np.unique(rows + 1j * columns)))

    def _centre(self, image: Scattered) -> ScatteredCalibration:
        is_central = (np.abs(image.points) < FITTED_CENTRE / 2).all(-1)
        if not is_central.any():
            raise InputError("the trajectory misses the centre of k-space, which gives the maps")
        return ScatteredCalibration(image.samples[None][..., is_central], image.points[is_central])

    def _pooled(
        self, centres: list[ScatteredCalibration], strongest: ScatteredCalibration
    ) -> ScatteredCalibration:
        """Times add their readouts, as far as they are needed. The phases of echoes disagree."""
        if self.times == 1:
            return strongest
        counts = np.cumsum([len(each.points) for each in centres])
        centres = centres[: 1 + np.searchsorted(counts, MAX_POOLED_SAMPLES)]
        return ScatteredCalibration(
            np.concatenate([each.kspace for each in centres], -1),
            np.concatenate([each.points for each in centres]),
        )


def reader_for(measurements: Measurements, first_slice: int = 0) -> Reader[Any]:
    """`first_slice` is the place of its first slice in the whole scan."""
    _check(measurements)
    if isinstance(measurements.sampling, Trajectory):
        return TrajectoryReader(measurements, measurements.sampling, first_slice)
    return CartesianReader(measurements, measurements.sampling, first_slice)


def read_batch(measurements: Measurements) -> Batch:
    """All of some slices that are sampled alike, or of the frames of one slice."""
    reader = reader_for(measurements)
    return reader.read(range(reader.frames), range(reader.slices))


def _norm(kspace: ComplexArray) -> float:
    """In double precision, since the units may be anything."""
    return float(np.square(real_parts(kspace), dtype=float).sum() ** 0.5)


def _require_finite(values: ComplexArray, name: str, index: int) -> None:
    if not np.isfinite(real_parts(values)).all():
        raise InputError(f"the {name} of slice {index} holds NaN or infinity")


def _check(measurements: Measurements) -> None:
    kspace, calibration, noise = measurements.kspace, measurements.calibration, measurements.noise
    if len(kspace.shape) not in (4, 5) or 0 in kspace.shape:
        raise InputError(
            "k-space must be [slices, coils, phase_encode, readout], with or without an axis of "
            f"frames in front, not {list(kspace.shape)}"
        )
    if not np.issubdtype(dtype := getattr(kspace, "dtype", np.complex64), np.complexfloating):
        raise InputError(f"k-space must be complex, not {dtype}")
    frames, slices, coils = (1, *kspace.shape)[-5:-2]
    if measurements.contrasts < 1 or frames % measurements.contrasts:
        raise InputError(f"{frames} frames cannot be {measurements.contrasts} contrasts")
    if isinstance(measurements.sampling, Cartesian) and measurements.sampling.shifts:
        if calibration is None:
            raise InputError("simultaneous slices need calibration data of each slice alone")
        slices *= len(measurements.sampling.shifts)
    if calibration is not None and (calibration.ndim, *calibration.shape[:2]) != (4, slices, coils):
        raise InputError(
            f"calibration data must be [{slices}, {coils}, lines, samples], "
            f"not {list(calibration.shape)}"
        )
    if noise is not None and noise.shape != (coils, coils):
        raise InputError(
            f"the noise covariance must be [{coils}, {coils}], not {list(noise.shape)}"
        )
    if noise is not None and not np.isfinite(noise).all():
        raise InputError("the noise covariance holds NaN or infinity")
