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

from adapters.dicom import intensity, names
from adapters.scan import CheckedScan, Protocol, RefusedError, Scanner
from recon_core.files import sync, write_durably
from recon_core.types import AI_METHODS, Frame, ImageStack, Kind, Provenance, Result

FORMAT, READABLE_FORMATS = "2", ("1", "2")
FIRST_SERIES_NUMBER = 1001


class SeriesFacts(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """What is known about a series, apart from its pixels and its patient.

    Attributes:
        index: Its position among the scan's series of one method, from 0.
        scale, offset: A stored value stands for value / scale + offset, in `unit`.
        window: The centre and the width, in stored values.
        kind, unit, steps, terms: As in `ImageStack`.
        ai_doubt: Why the data cannot carry this AI series. Empty if it can.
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
    offset: float = 0.0
    kind: Kind = "magnitude"
    unit: str = ""
    steps: tuple[str, ...] = ()
    terms: tuple[str, ...] = ()
    ai_doubt: str = ""
    name_template: str = names.DEFAULT_TEMPLATE

    @property
    def is_ai(self) -> bool:
        return self.provenance.method in AI_METHODS

    @property
    def number(self) -> int:
        """A series number far from the scanner's own, with the AI series before its companion."""
        return FIRST_SERIES_NUMBER + 2 * self.index + (0 if self.is_ai else 1)

    @property
    def description(self) -> str:
        """The name in a viewer's series list."""
        method = self.provenance.method.upper().replace("BIASRECON", "BiasRecon")
        if self.is_ai:
            method = f"AI {method} (research)"
        if not self.has_orientation:
            method += " NO ORIENTATION"
        protocol = self.protocol.description or self.protocol.name
        return names.series_name(self.name_template, protocol, method, self.label)


@dataclass(frozen=True)
class ImageSeries:
    """Stored pixel values [frames, rows, columns], on one scale, and their facts."""

    pixels: NDArray[np.uint16]
    facts: SeriesFacts

    @classmethod
    def of(
        cls,
        scan: CheckedScan,
        stack: ImageStack,
        index: int,
        is_3d: bool,
        result: Result,
        scale: float | None = None,
        name_template: str = names.DEFAULT_TEMPLATE,
    ) -> "ImageSeries":
        """Quantise a finished stack, which `result` gave.

        Args:
            scale: That of an earlier series. A stack without a unit keeps it if its pixels fit, so
                that the two can be compared by their values.
        """
        if not np.isfinite([stack.pixels.min(), stack.pixels.max()]).all():
            raise RefusedError("the reconstruction holds NaN or infinity")
        scale, offset = intensity.scale_for(stack, scale)
        pixels = intensity.quantised(stack.pixels, scale, offset)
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
            window=intensity.window(pixels, zero=round(-offset * scale)),
            offset=offset,
            kind=stack.kind,
            unit=stack.unit,
            steps=stack.steps,
            terms=stack.terms,
            ai_doubt=result.doubt,
            name_template=name_template,
        )
        return cls(pixels, facts)

    @property
    def name(self) -> str:
        """A file name that is unique within one reconstruction of a scan."""
        return f"{self.facts.index + 1:02}-{self.facts.provenance.method}"

    @property
    def magnitudes(self) -> NDArray[np.float32]:
        """What the stored values stand for."""
        values = self.pixels * np.float32(1 / self.facts.scale) + np.float32(self.facts.offset)
        return values.astype(np.float32, copy=False)

    def on_scale(self, scale: float | None) -> "ImageSeries":
        """On the scale of an earlier scan, if the series has no unit and its pixels fit."""
        gain = (scale or self.facts.scale) / self.facts.scale
        if gain == 1 or self.facts.unit or not intensity.fits(self.pixels.max() * gain):
            return self
        pixels = intensity.quantised(self.pixels, gain)
        changes = {"scale": scale, "window": intensity.window(pixels)}
        return ImageSeries(pixels, self.facts.model_copy(update=changes))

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
            if metadata["format"] not in READABLE_FORMATS:
                raise RefusedError(f"{path} was written by a newer version of BiasRecon")
            facts = SeriesFacts.model_validate_json(metadata["facts"])
            return cls(file.get_tensor("pixels"), facts)


def load_all(folder: Path) -> Iterator[ImageSeries]:
    """Each series saved in `folder`, one at a time, in the scan's order."""
    paths = sorted(folder.glob("*.safetensors"))
    return map(ImageSeries.load, sorted(paths, key=lambda path: int(path.name.split("-")[0])))
