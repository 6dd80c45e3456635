"""Images as MRD messages, for the scanner's console, which hangs them itself."""

from collections.abc import Iterator

import ismrmrd
import numpy as np

from adapters.dicom.images import ImageSeries
from adapters.mrd.io.wire import Kind
from recon_core.finishing.orientation import turned
from recon_core.types import Turn

# What a console takes unless it is told otherwise.
_BRIGHTEST = 4095


def image_messages(images: ImageSeries, number: int) -> Iterator[bytes]:
    """`number` is the series' own on this connection: clients stack images by it."""
    facts = images.facts
    gain = _BRIGHTEST / max(1, int(images.pixels.max()))
    slices: dict[object, int] = {}
    for index, (frame, hung) in enumerate(zip(facts.frames, images.pixels, strict=True)):
        pixels, where = turned(hung, frame.geometry, Turn())
        image = ismrmrd.Image.from_array(np.rint(pixels * gain).astype(np.int16, order="C"))
        image.image_type = (
            ismrmrd.IMTYPE_PHASE if facts.kind == "phase" else ismrmrd.IMTYPE_MAGNITUDE
        )
        image.image_series_index, image.image_index = number, index + 1
        image.slice = slices.setdefault(where, len(slices))
        image.contrast, image.repetition = frame.echo, frame.repetition
        image.phase = frame.cardiac_phase
        height, width = np.multiply(pixels.shape, where.spacing)
        image.field_of_view = (width, height, where.thickness or 0)
        image.position, image.read_dir, image.phase_dir = (
            where.centre,
            where.read_dir,
            where.phase_dir,
        )
        image.slice_dir = tuple(np.cross(where.read_dir, where.phase_dir))
        image.meta = ismrmrd.Meta(
            DataRole="Image",
            SeriesDescription=facts.description,
            SequenceDescriptionAdditional=facts.description,
            ImageComments="Research use only",
            ImageProcessingHistory=["BIASRECON"],
            ImageRowDir=list(where.read_dir),
            ImageColumnDir=list(where.phase_dir),
            WindowCenter=round(facts.window[0] * gain),
            WindowWidth=max(1, round(facts.window[1] * gain)),
            Keep_image_geometry=1,
        )
        parts = [Kind.IMAGE.id]
        image.serialize_into(lambda part, parts=parts: parts.append(bytes(part)))
        yield b"".join(parts)
