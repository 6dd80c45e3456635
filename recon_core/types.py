"""The values that enter and leave the core. Importing them does not load torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

ComplexArray = NDArray[np.complex64]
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
METHODS: tuple[Method, ...] = get_args(Method)
AI_METHODS: tuple[Method, ...] = ("biasrecon", "biasrecon-paper", "dds", "convdecoder", "modl")


class InputError(ValueError):
    """Data, options or a model file that the core cannot use. The message names the cause."""


@dataclass(frozen=True)
class Measurements:
    """The k-space of one series, or of a batch of its slices.

    Attributes:
        kspace: [slices, coils, phase_encode, readout], centred on index N // 2, zero where not
            sampled. The sampling may be any pattern and may differ between slices. It is read
            one batch at a time, so it may be a memory map, or anything else with a `shape`, an
            `ndim` and a `dtype` that gives arrays when indexed by slice.
        calibration: A separate reference scan over the same field of view, [slices, coils, lines,
            samples], centred, of any size. Without it, the fully sampled centre of `kspace` serves.
        noise: The covariance E[n n^H] of one k-space sample, [coils, coils], in the units of
            `kspace`. Without it, the noise level is estimated and the coils are not whitened.
    """

    kspace: ComplexArray
    calibration: ComplexArray | None = None
    noise: ComplexArray | None = None

    def __getitem__(self, slices: slice) -> "Measurements":
        calibration = None if self.calibration is None else self.calibration[slices]
        return Measurements(self.kspace[slices], calibration, self.noise)

    def __len__(self) -> int:
        return len(self.kspace)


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
    """

    method: Method = "biasrecon"
    fpc: bool = True
    rpa: bool = True
    model: Path | None = None
    device: str | None = None
    seed: int = 0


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
        delta: (α, β), the low and the high band's gain, for each skip from shallow to deep.
            Empty for a method without FPC.
        gamma: The weight of the data against the prior in the last step. None without one.
        gamma_factor: How far the fit moved γ from where it started.
        course: The fit, step by step.
        delta_kept, gamma_kept: Whether the fitted value beat the starting one on samples that the
            fit never saw. None if there was no such trial.
        fpc_stop, rpa_stop: The number of updates that each made.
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
        image: [slices, phase_encode, readout], in the units of the centred orthonormal inverse FFT.
    """

    image: ComplexArray
    adaptation: Adaptation
    provenance: Provenance
