"""The attributes in which the images of a series may differ."""

from datetime import date, datetime, timedelta

import numpy as np

from adapters.dicom import geometry, text
from adapters.dicom.attributes import Attributes, notice
from adapters.dicom.images import ImageSeries, SeriesFacts
from adapters.dicom.text import decimal
from adapters.scan import Protocol
from recon_core.types import Frame

_IMAGE_TYPES = {
    "magnitude": ("ORIGINAL", "PRIMARY", "OTHER"),
    "phase": ("ORIGINAL", "PRIMARY", "PHASE MAP"),
    "velocity": ("DERIVED", "PRIMARY", "VELOCITY MAP"),
    "trace": ("DERIVED", "PRIMARY", "DIFFUSION", "TRACEW"),
    "adc": ("DERIVED", "PRIMARY", "DIFFUSION", "ADC"),
}


def frame_attributes(images: ImageSeries, study_date: date | None) -> list[Attributes]:
    """For each image. None leaves an attribute out."""
    facts, (_, rows, columns) = images.facts, images.pixels.shape
    positions = _temporal_positions(facts.frames)
    return [
        _plane(frame, facts.protocol, rows, columns)
        | _contrast(frame, facts)
        | _times(frame, facts.protocol, study_date)
        | positions[frame.repetition]
        | _labels(frame, facts)
        for frame in facts.frames
    ]


def _plane(frame: Frame, protocol: Protocol, rows: int, columns: int) -> Attributes:
    plane = frame.geometry
    corner = geometry.first_pixel(plane, rows, columns)
    matrix = None
    if protocol.acquisition_matrix:
        samples, lines = protocol.acquisition_matrix
        matrix = [0, samples, lines, 0] if plane.turn.transpose else [samples, 0, 0, lines]
    return {
        "ImagePositionPatient": [decimal(round(x, 5)) for x in corner.tolist()],
        "ImageOrientationPatient": list(map(decimal, plane.row_dir + plane.column_dir)),
        "PixelSpacing": list(map(decimal, plane.spacing)),
        "SliceThickness": decimal(plane.thickness or None),
        "SliceLocation": decimal(round(geometry.slice_location(plane), 5)),
        "InPlanePhaseEncodingDirection": "ROW" if plane.turn.transpose else "COL",
        "AcquisitionMatrix": matrix,
    }


def _contrast(frame: Frame, facts: SeriesFacts) -> Attributes:
    inversion_time = frame.inversion_time_ms or facts.protocol.inversion_time_ms
    flip_angle = frame.flip_angle_deg or facts.protocol.flip_angle_deg
    attributes = {
        "EchoTime": decimal(frame.echo_time_ms),
        "EchoNumbers": frame.echo + 1,
        "InversionTime": decimal(inversion_time) if inversion_time else None,
        "FlipAngle": decimal(flip_angle or None) or None,
    }
    if frame.b_value is None:
        return attributes
    direction = frame.diffusion_direction if frame.b_value else None
    undirected = "ISOTROPIC" if frame.b_value else "NONE"
    return attributes | {
        "DiffusionBValue": frame.b_value,
        "DiffusionDirectionality": "DIRECTIONAL" if direction else undirected,
        "DiffusionGradientOrientation": direction and list(direction),
    }


def _times(frame: Frame, protocol: Protocol, study_date: date | None) -> Attributes:
    """An image's content is that of the moment of its acquisition."""
    is_gated = frame.trigger_time_ms is not None
    attributes: Attributes = {
        "AcquisitionNumber": frame.repetition + 1,
        "ScanOptions": "CG" if is_gated else "",
        "TriggerTime": decimal(frame.trigger_time_ms) if is_gated else None,
    }
    start, day = protocol.start_time or protocol.series_time, protocol.series_date or study_date
    if start is None:
        return attributes
    moment = datetime.combine(day or date.min, start) + timedelta(seconds=frame.elapsed_s or 0)
    clock = moment.strftime("%H%M%S.%f")
    attributes["AcquisitionTime"] = clock
    if day:
        today = text.day(moment.date())
        attributes |= {"AcquisitionDate": today, "ContentDate": today, "ContentTime": clock}
    return attributes


def _temporal_positions(frames: tuple[Frame, ...]) -> dict[int, Attributes]:
    """By repetition."""
    starts: dict[int, list[float]] = {}
    for frame in frames:
        starts.setdefault(frame.repetition, []).append(frame.elapsed_s or 0)
    if len(starts) == 1:
        return {repetition: {} for repetition in starts}
    step_s = np.median(np.diff(sorted(map(min, starts.values()))))
    shared = {
        "NumberOfTemporalPositions": len(starts),
        "TemporalResolution": decimal(round(1000 * step_s, 3)) if step_s else None,
    }
    return {
        repetition: shared | {"TemporalPositionIdentifier": number}
        for number, repetition in enumerate(sorted(starts), 1)
    }


def _labels(frame: Frame, facts: SeriesFacts) -> Attributes:
    """What the image is, and any reason to distrust it. A viewer shows the comments' start."""
    image_type, comments = list(_IMAGE_TYPES[facts.kind]), []
    if facts.is_ai:
        image_type.append("AI_RECON")
    if frame.fits_poorly:
        image_type.append("POOR_FIT")
        comments.append(
            f"POOR FIT: the image does not explain its data (chi-square {frame.chi_square:.1f}, "
            "normally about 1), as with motion."
        )
    if facts.ai_doubt:
        image_type.append("AI_DOUBT")
        comments.append(f"DOUBTFUL: {facts.ai_doubt}.")
    comments.append(notice(facts))
    if not facts.has_orientation:
        comments.append("The raw data gave no orientation: left, right, head and foot are unknown.")
    return {
        "ImageType": [*image_type, *facts.terms],
        "ImageComments": " ".join(comments),
        "ComplexImageComponent": "PHASE" if facts.kind == "phase" else None,
    }
