"""Checks a scan's `Measurements`, and reads batches from them."""

import numpy as np

from recon_core.physics.fourier import centre, crop
from recon_core.physics.preparation import Batch, Calibration, Packed
from recon_core.physics.sampling import (
    MAX_CALIBRATION,
    MIN_CALIBRATION,
    full_centre,
    has_whole_lines,
    real_parts,
    sampling_mask,
)
from recon_core.types import Cartesian, ComplexArray, InputError, Mask, Measurements

# A slice's maps and scale come from about so many of its frames, and some times of each contrast.
CALIBRATION_FRAMES, MIN_CALIBRATION_TIMES = 64, 8
# Frames whose mean differs more than this from the strongest are contrasts, whose phases disagree.
MAX_MEAN_DIFFERENCE = 0.3


class Reader:
    """Hands out any images with their masks, however the k-space is stored.

    Attributes:
        shape: That of one image's k-space, [phase, readout].
        is_measured: Whether an image has any samples, [frames, slices].
    """

    def __init__(self, measurements: Measurements, first_slice: int = 0):
        _check(measurements)
        self.measurements, self._first_slice = measurements, first_slice
        shape = measurements.kspace.shape
        self.has_frame_axis = len(shape) == 5
        self.frames = shape[0] if self.has_frame_axis else 1
        self.slices, self.coils = shape[-4:-2]
        self.times = self.frames // measurements.contrasts
        sampling = measurements.sampling or self._infer_sampling()
        self.shape = (sampling.lines.shape[-1], shape[-1])
        self.pixels = self.shape[0] * self.shape[1]
        images = (self.frames, self.slices)
        points = np.True_ if sampling.points is None else sampling.points
        try:
            self._lines = np.broadcast_to(sampling.lines, (*images, self.shape[0]))
            self._points = np.broadcast_to(points, (*images, *self.shape))
        except ValueError:
            raise InputError(f"the sampling does not fit k-space of {list(shape)}") from None
        if self._lines.sum(-1).max() > shape[-2]:
            raise InputError(f"the sampling has more lines than k-space of {list(shape)}")
        self.is_measured = np.asarray(self._lines.any(-1))
        self._shared: dict[int, tuple[Calibration, Packed]] = {}  # of the latest slice

    @property
    def acceleration(self) -> float:
        """That of the typical image, by its lines or, in a plane of partitions, by its points."""
        measured = np.argwhere(self.is_measured)
        masks = [self.mask(*place) for place in measured[:: 1 + len(measured) // 16]]
        # Columns without any sample, as of an asymmetric echo, cost sharpness and fold nothing.
        return float(np.median([1 / mask[:, mask.any(0)].mean() for mask in masks] or 1))

    def mask(self, frame: int, index: int) -> Mask:
        return self._lines[frame, index, :, None] & self._points[frame, index]

    def pattern(self, index: int) -> bytes:
        """Equal for slices of a single frame that can share a batch."""
        reference = self._reference(index)
        return self.mask(0, index).tobytes() + (reference.mask.tobytes() if reference else b"")

    def read(self, frames: range, slices: range) -> Batch:
        """Slices with one pattern, or frames of one slice."""
        images = [self._image(frame, index) for frame in frames for index in slices]
        numbers = [(self._first_slice + s) * self.frames + f for f in frames for s in slices]
        if self.frames > 1:
            if slices[0] not in self._shared:
                self._shared = {slices[0]: self._shared_by_frames(slices[0])}
            calibration, key_frame = self._shared[slices[0]]
            return Batch(images, numbers, calibration, self.measurements.noise, key_frame)
        parts = [self._reference(s) or _centre(i) for s, i in zip(slices, images, strict=True)]
        calibration = parts[0]._replace(kspace=np.concatenate([part.kspace for part in parts]))
        return Batch(images, numbers, calibration, self.measurements.noise)

    def _stored(self, frame: int, index: int) -> ComplexArray:
        return self.measurements.kspace[(frame, index) if self.has_frame_axis else index]

    def _image(self, frame: int, index: int) -> Packed:
        mask, stored = self.mask(frame, index), self._stored(frame, index)
        rows = mask.any(1)
        if self.measurements.sampling:
            rows = mask[self._lines[frame, index]].any(1)
        samples = np.asarray(stored, np.complex64).take(np.flatnonzero(rows), 1)
        _require_finite(samples, "k-space", index)
        return Packed(samples, mask)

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

    def _reference(self, index: int) -> Calibration | None:
        if self.measurements.calibration is None:
            return None
        kspace = self.measurements.calibration[index]
        _require_finite(kspace, "calibration data", index)
        mask = sampling_mask(kspace)
        shape = np.minimum(mask.shape, MAX_CALIBRATION)
        return Calibration(crop(kspace, *shape)[None], crop(mask, *shape), is_separate=True)

    def _shared_by_frames(self, index: int) -> tuple[Calibration, Packed]:
        """A slice's calibration, and its strongest frame."""
        count = max(CALIBRATION_FRAMES // self.measurements.contrasts, MIN_CALIBRATION_TIMES)
        measured = self.is_measured[:, index].reshape(-1, self.times)
        frames = np.flatnonzero(measured & (measured.cumsum(1) <= count)).tolist()
        centres = {frame: _centre(self._image(frame, index)) for frame in frames}
        key = max(centres, key=lambda frame: _norm(centres[frame].kspace))
        if self.times > 1:
            frames = [frame for frame in frames if frame // self.times == key // self.times]
        calibration = self._reference(index) or _mean([centres[f] for f in frames], centres[key])
        return calibration, self._image(key, index)


def read_batch(measurements: Measurements) -> Batch:
    """All of some slices that are sampled alike, or of the frames of one slice."""
    reader = Reader(measurements)
    return reader.read(range(reader.frames), range(reader.slices))


def _centre(image: Packed) -> Calibration:
    sizes = np.minimum(image.mask.shape, MAX_CALIBRATION)
    lines, columns = map(centre, image.mask.shape, sizes)
    is_stored = image.mask.any(1)
    rows = (is_stored.cumsum() - 1)[lines]
    mask = image.mask[lines, columns]
    return Calibration((image.samples[:, rows, columns] * mask)[None], mask, is_separate=False)


def _mean(centres: list[Calibration], strongest: Calibration) -> Calibration:
    """The frames' mean, which has more lines and less noise, unless they differ too much."""
    counts = np.array([each.mask for each in centres], np.float32).sum(0)
    mean = sum(each.kspace / counts.clip(1) for each in centres)
    difference = _norm(mean * strongest.mask - strongest.kspace)
    is_enough = min(full_centre(strongest.mask)) >= MIN_CALIBRATION
    if is_enough and difference > MAX_MEAN_DIFFERENCE * _norm(strongest.kspace):
        return strongest
    return Calibration(np.asarray(mean), counts > 0, is_separate=False)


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
