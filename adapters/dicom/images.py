"""A reconstructed series before it has a patient.

It holds all that its DICOM files say apart from identity, so they can be issued again for another
patient without a second reconstruction.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel

from adapters.dicom import text
from adapters.durable import sync, write_durably
from adapters.scan import Protocol, RefusedError, Scan, Scanner
from recon_core.types import AI_METHODS, Frame, ImageStack, Provenance, Result

FORMAT = "1"
FIRST_SERIES_NUMBER = 1001
# Some viewers read every pixel as signed, so the top bit stays clear.
_BRIGHTEST = 2**15 - 1
_USUAL_PEAK, _DIMMEST = 12_000, 100


class SeriesFacts(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """What is known about a series, apart from its pixels and its patient.

    Attributes:
        index: The position of its raw data among the scan's series, from 0.
        scale: Stored pixel values per unit of magnitude.
        window: The centre and the width, in stored pixel values.
    """

    index: int
    label: str
    frames: tuple[Frame, ...]
    is_3d: bool
    has_orientation: bool
    scanner: Scanner
    protocol: Protocol
    provenance: Provenance
    noise_level: float
    delta: tuple[float, ...]
    gamma: float | None
    scale: float
    window: tuple[int, int]

    @property
    def is_ai(self) -> bool:
        return self.provenance.method in AI_METHODS

    @property
    def number(self) -> int:
        """A series number far from the scanner's own, with the AI series before its companion."""
        return FIRST_SERIES_NUMBER + 2 * self.index + (not self.is_ai)

    @property
    def description(self) -> str:
        """The label for a viewer's series list. Only the protocol's name gives way to fit."""
        method = self.provenance.method.upper().replace("BIASRECON", "BiasRecon")
        head = f"AI {method} (research)" if self.is_ai else method
        if not self.has_orientation:
            head += " NO ORIENTATION"
        room = max(0, text.LONG - len(f"{head}  {self.label}".encode()))
        protocol = text.fit(self.protocol.description or self.protocol.name, room)
        return text.fit(" ".join(filter(None, [head, protocol, self.label])), text.LONG)


@dataclass(frozen=True)
class ImageSeries:
    """Stored pixel values [frames, rows, columns], on one scale, and their facts."""

    pixels: NDArray[np.uint16]
    facts: SeriesFacts

    @classmethod
    def of(
        cls,
        scan: Scan,
        stack: ImageStack,
        index: int,
        is_3d: bool,
        result: Result,
        scale: float | None = None,
    ) -> "ImageSeries":
        """Quantise a stack of magnitudes, which `result` gave.

        Args:
            scale: That of an earlier series of the scan. It is kept if the pixels fit it, so that
                echoes can be compared by their values.
        """
        magnitudes = stack.pixels
        peak = float(magnitudes.max())
        if not np.isfinite(peak):
            raise RefusedError("the reconstruction holds NaN or infinity")
        if not (scale and _DIMMEST <= peak * scale <= _BRIGHTEST):
            scale = _USUAL_PEAK / peak if peak > 0 else 1.0
        pixels = np.empty(magnitudes.shape, np.uint16)
        for stored, frame in zip(pixels, magnitudes, strict=True):
            stored[...] = np.rint(frame * np.float64(scale)).clip(0, _BRIGHTEST)
        facts = SeriesFacts(
            index=index,
            label=stack.label,
            frames=stack.frames,
            is_3d=is_3d,
            has_orientation=scan.has_orientation,
            scanner=scan.scanner,
            protocol=scan.protocol,
            provenance=result.provenance,
            noise_level=result.adaptation.noise_level,
            delta=result.adaptation.delta,
            gamma=result.adaptation.gamma,
            scale=scale,
            window=_window(pixels),
        )
        return cls(pixels, facts)

    @property
    def name(self) -> str:
        """A file name that is unique within one reconstruction of a scan."""
        return f"{self.facts.index + 1:02}-{self.facts.provenance.method}"

    @property
    def magnitudes(self) -> NDArray[np.float32]:
        return (self.pixels * np.float32(1 / self.facts.scale)).astype(np.float32, copy=False)

    def save(self, folder: Path) -> Path:
        """Write one file that is whole and on the disk before it gets its name."""
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{self.name}.safetensors"
        metadata = {"format": FORMAT, "facts": self.facts.model_dump_json()}
        write_durably(path, safetensors.numpy.save({"pixels": self.pixels}, metadata))
        for parent in folder.parents[:2]:  # They may be new too.
            sync(parent)
        return path

    @classmethod
    def load(cls, path: Path) -> "ImageSeries":
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata()
            if metadata["format"] != FORMAT:
                raise RefusedError(f"{path} was written by a newer version of BiasRecon")
            facts = SeriesFacts.model_validate_json(metadata["facts"])
            return cls(file.get_tensor("pixels"), facts)


def load_all(folder: Path) -> Iterator[ImageSeries]:
    """Each series saved in `folder`, one at a time, in the scan's order."""
    paths = sorted(folder.glob("*.safetensors"))
    return map(ImageSeries.load, sorted(paths, key=lambda path: int(path.name.split("-")[0])))


def _window(pixels: NDArray[np.uint16]) -> tuple[int, int]:
    """From black to the 99.5th percentile of the object, however little of the view it fills."""
    counts = np.zeros(_BRIGHTEST + 1, np.int64)
    for frame in pixels:
        counts += np.bincount(frame.ravel(), minlength=len(counts))
    mean = int(np.average(np.arange(len(counts)), weights=counts))
    brighter = np.cumsum(counts[mean:])
    width = max(2, mean + int(np.searchsorted(brighter, 0.995 * brighter[-1])))
    return width // 2, width
