"""The values that enter and leave the core. Importing them does not load torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, get_args

import numpy as np
from numpy.typing import NDArray

ComplexArray = NDArray[np.complex64]
Mask = NDArray[np.bool_]
Vector = tuple[float, float, float]
Progress = Callable[[int], object]
Kind = Literal["complex", "magnitude", "phase", "velocity", "trace", "adc"]
Method = Literal[
    "biasrecon",
    "biasrecon-paper",
    "dds",
    "sense",
    "l1-wavelet",
    "tv",
    "zero-filled",
    "convdecoder",
    "modl",
]
Denoising = Literal["low", "medium", "high"]
METHODS: tuple[Method, ...] = get_args(Method)
AI_METHODS: tuple[Method, ...] = ("biasrecon", "biasrecon-paper", "dds", "convdecoder", "modl")
MAX_CHI_SQUARE = 3.0  # Above it, an image fits its data poorly.


class InputError(ValueError):
    """Data, options or a model file that the core cannot use. The message names the cause."""


class SetupError(InputError):
    """The model file, the device or the installation is at fault, and the data is not."""


@dataclass(frozen=True)
class Turn:
    """How an image's pixels differ from the scanner's, whose rows run along the readout."""

    flip_read: bool = False
    flip_phase: bool = False
    transpose: bool = False


@dataclass(frozen=True)
class Geometry:
    """Where one image lies, in patient LPS millimetres.

    Attributes:
        centre: The position of pixel [rows // 2, columns // 2].
        read_dir, phase_dir: The scanner's unit vectors along the readout and the phase encoding.
        spacing: The distance between rows, then between columns.
    """

    centre: Vector
    read_dir: Vector
    phase_dir: Vector
    spacing: tuple[float, float]
    thickness: float | None
    turn: Turn = Turn()

    @property
    def row_dir(self) -> Vector:
        """Along a row, to the right of the screen."""
        return self._directions()[self.turn.transpose]

    @property
    def column_dir(self) -> Vector:
        """Down a column."""
        return self._directions()[not self.turn.transpose]

    def _directions(self) -> list[Vector]:
        axes = (self.read_dir, self.turn.flip_read), (self.phase_dir, self.turn.flip_phase)
        return [(-x, -y, -z) if is_flipped else (x, y, z) for (x, y, z), is_flipped in axes]


@dataclass(frozen=True)
class Frame:
    """Where, when and how one image was measured. Counters start at 0, and None is unknown.

    Attributes:
        repetition: Its temporal position.
        elapsed_s: From the start of the scan to this image's first readout.
        inversion_time_ms, flip_angle_deg: This image's own, in place of the protocol's.
        b_value, diffusion_direction: In s/mm², and as a unit vector in patient LPS.
        flow_encoding, venc_cm_s: Its set in a flow scan, 0 for the reference, and the velocity
            that turns the phase by π.
        chi_square: How well the finished image explains its data. See `Result`.
    """

    geometry: Geometry
    echo: int = 0
    repetition: int = 0
    cardiac_phase: int = 0
    echo_time_ms: float | None = None
    trigger_time_ms: float | None = None
    elapsed_s: float | None = None
    inversion_time_ms: float | None = None
    flip_angle_deg: float | None = None
    b_value: float | None = None
    diffusion_direction: Vector | None = None
    flow_encoding: int | None = None
    venc_cm_s: float | None = None
    chi_square: float | None = None

    @property
    def fits_poorly(self) -> bool:
        return (self.chi_square or 0) > MAX_CHI_SQUARE


@dataclass(frozen=True)
class Cartesian:
    """Sampling on a grid. Any axis of size 1 but the phase encoding holds for all along it.

    Attributes:
        lines: Which lines were measured, [frames, slices, phase_encode].
        points: Which points of those lines, [frames, slices, phase_encode or 1, readout], as with
            an asymmetric echo or a plane of lines and partitions. None for whole lines.
        shifts: For simultaneous slices, each band's shift in fields of view: its line j carries
            exp(−2πi shift (j − N // 2)). A slice of the k-space is then the sum of a group's
            bands. The images and the calibration, which is not shifted, are [groups × bands].
    """

    lines: Mask
    points: Mask | None = None
    shifts: tuple[float, ...] = ()


@dataclass(frozen=True)
class Trajectory:
    """Sampling off the grid, as by spokes or spiral arms. The maps come from its own centre.

    A sample at k is Σ image[r] exp(−2πi k · (r − shape // 2) / shape) / √pixels.

    Attributes:
        points: Each sample's k along the phase and the readout axis, in cycles per field of view,
            [frames or 1, slices or 1, readouts, samples, 2]. NaN where there is no sample.
        shape: The image's pixels along those axes. Samples beyond half of it are left out.
    """

    points: NDArray[np.float32]
    shape: tuple[int, int]


class Extent(NamedTuple):
    """One axis of an image: k-space is padded or cut to `padded`, and the centre `pixels` shown."""

    padded: int
    pixels: int


@dataclass(frozen=True)
class OutputGrid:
    """The pixels to make of each slice.

    Attributes:
        slab_columns: For 3D slabs that were transformed along the readout, the number of slices
            in each. A slice is then a plane of lines and partitions, and gives one column to each
            image of its slab. 0 where a slice is an image.
    """

    phase: Extent
    readout: Extent
    slab_columns: int = 0


@dataclass(frozen=True)
class Layout:
    """Which images make up one series, in the order in which a viewer shows them.

    Attributes:
        label: What sets the series apart from the scan's others, such as "echo 2". Often empty.
        places: Each image's index among all [frames × slices], or [frames × slabs × partitions].
    """

    label: str
    frames: tuple[Frame, ...]
    places: Sequence[int]


class Samples(Protocol):
    """K-space that is read one image at a time: an array, a memory map, or a reader of a file."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any, /) -> ComplexArray: ...


@dataclass(frozen=True)
class Measurements:
    """All k-space that shares coil maps or context: the slices of a scan, with their frames.

    The frames of one slice are its echoes or times. They share their coil compression, maps and
    scale. Slices stand in spatial order. K-space is centred on index N // 2.

    Attributes:
        kspace: [frames, slices, coils, lines, readout], of which `kspace[frame, slice]` is read.
            With `sampling`, each image's measured lines are packed, in rising order, and any rows
            after them are ignored. Without it, all lines are there and zero where not sampled,
            and a single frame may go without its axis. On a trajectory, the lines are its readouts.
        calibration: A separate reference scan over the same field of view, [slices, coils, lines,
            samples], centred, of any size, and zero where not sampled. Without it, the fully
            sampled centre of `kspace` serves, or that of the frames' mean.
        noise: The covariance E[n n^H] of one k-space sample, [coils, coils], in the units of
            `kspace`. Without it, the noise level is estimated and the coils are not whitened.
        contrasts: The frames are [contrasts × times], with the time changing fastest.
        grid: Without it, an image has the size of its k-space.
        layouts: The series that the images make up, if their geometry is known.
    """

    kspace: Samples
    calibration: ComplexArray | None = None
    noise: ComplexArray | None = None
    sampling: Cartesian | Trajectory | None = None
    contrasts: int = 1
    grid: OutputGrid | None = None
    layouts: tuple[Layout, ...] = ()

    def __getitem__(self, slices: slice) -> "Measurements":
        """Some slices of k-space that is an array with its zeros."""
        if self.sampling:
            raise InputError("packed k-space cannot be cut into slices")
        calibration = None if self.calibration is None else self.calibration[slices]
        kspace = self.kspace[:, slices] if len(self.kspace.shape) == 5 else self.kspace[slices]
        return replace(self, kspace=kspace, calibration=calibration, layouts=())

    def __len__(self) -> int:
        """The number of slices."""
        return self.kspace.shape[-4]


@dataclass(frozen=True)
class ImageStack:
    """One series of images. A stage of finishing is a pure function from stacks to stacks.

    Attributes:
        pixels: [frames, rows, columns]: complex64 for the kind "complex", and otherwise float32.
        unit: Empty for the units of k-space.
        steps: What each stage has done to it, in order, in words for a reader.
        terms: What the stages add to its DICOM Image Type, such as "NORM".
    """

    pixels: NDArray[Any]
    frames: tuple[Frame, ...]
    label: str = ""
    kind: Kind = "magnitude"
    unit: str = ""
    steps: tuple[str, ...] = ()
    terms: tuple[str, ...] = ()

    def after(self, step: str, **changes: Any) -> "ImageStack":
        """The stack that a stage makes of this one."""
        return replace(self, steps=(*self.steps, step), **changes)


Stage = Callable[[Sequence[ImageStack]], list[ImageStack]]


@dataclass(frozen=True)
class Slice:
    """One 2D image to train on, magnitude or complex, in any units."""

    image: NDArray[np.generic]
    subject: str
    anatomy: str = ""


@dataclass(frozen=True)
class Options:
    """How to reconstruct.

    Attributes:
        fpc: Calibrate the prior's δ to the series. False keeps δ = 1.
        rpa: Adapt γ to the series. False uses one schedule that is blind to the noise level.
        model: A safetensors file. None takes the packaged weights for the method.
        device: "cpu", "cuda" or "cuda:N". None takes CUDA where there is one.
        denoising: How little of the scan's own noise a method with a prior keeps.
    """

    method: Method = "biasrecon"
    fpc: bool = True
    rpa: bool = True
    model: Path | None = None
    device: str | None = None
    seed: int = 0
    denoising: Denoising = "medium"


@dataclass(frozen=True)
class AdaptationStep:
    """δ and γ after one update of the fit, and the losses that FPC and RPA saw before it."""

    delta: tuple[float, ...]
    gamma: float
    fpc_loss: float | None = None
    rpa_loss: float | None = None


@dataclass(frozen=True)
class Adaptation:
    """What was learned about one series. `dataclasses.asdict` gives plain JSON.

    Attributes:
        noise_level: The noise's standard deviation, as a fraction of the image's bright tissue.
        delta: (α, β), the low and the high band's gain, for each skip from shallow to deep,
            and in the default method for each of its steps in turn. Empty for a method without FPC.
        gamma: The weight of the data against the prior in the last step. None without one.
        gamma_factor: How far the fit moved γ from where it started.
        noise_factor: The noise level that RPA has the sampler assume, over the measured one.
        course: The fit, step by step.
        delta_kept, gamma_kept: Whether the fitted value beat the starting one on samples that the
            fit never saw. None if there was no validation split.
        fpc_stop, rpa_stop: The number of updates or trials that each made.
        held_out_error: The error in predicting those unseen samples, relative to their norm.
    """

    noise_level: float
    delta: tuple[float, ...] = ()
    gamma: float | None = None
    gamma_factor: float = 1.0
    course: tuple[AdaptationStep, ...] = ()
    delta_kept: bool | None = None
    gamma_kept: bool | None = None
    fpc_stop: int = 0
    rpa_stop: int = 0
    held_out_error: float | None = None
    noise_factor: float = 1.0


@dataclass(frozen=True)
class Provenance:
    """What made an image. The model fields are None for a method without weights."""

    method: Method
    seed: int
    device: str
    precision: str
    torch_version: str
    model_name: str | None = None
    model_sha256: str | None = None


@dataclass(frozen=True)
class Result:
    """A reconstructed series.

    Attributes:
        image: [frames, slices, phase_encode, readout], without the frames if the k-space had no
            such axis, in the units of the centred orthonormal inverse FFT.
        chi_square: For each image, what it leaves unexplained of its strong samples, over what
            noise and the usual error of the coil maps account for. About 1 or less is normal.
            NaN for an empty image, and for a method without a model of the data.
        doubt: Why noise and acceleration together are too much for the prior. Empty if not.
    """

    image: ComplexArray
    adaptation: Adaptation
    provenance: Provenance
    chi_square: NDArray[np.float32]
    doubt: str = ""
