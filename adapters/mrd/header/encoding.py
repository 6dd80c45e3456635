"""What the header says of one encoding space."""

from dataclasses import dataclass, replace

from adapters.mrd.header.elements import Values
from adapters.mrd.readouts import LINE, PARTITION
from adapters.scan import RefusedError

_LIMIT_NAMES = {
    LINE: "kspace_encoding_step_1",
    PARTITION: "kspace_encoding_step_2",
    **{name: name for name in ("average", "slice", "contrast", "phase", "repetition", "set")},
}


@dataclass(frozen=True)
class Space:
    """A matrix and its field of view in millimetres, as x, y and z. What is unknown is 0."""

    matrix: tuple[int, ...]
    fov: tuple[float, ...]


@dataclass(frozen=True)
class Limit:
    minimum: int
    maximum: int
    center: int | None


@dataclass(frozen=True)
class EncodingSpace:
    """Names are in lower case.

    Attributes:
        limits: By the counter's name in a readout's header.
        acceleration: Along lines and partitions. None if the header is silent.
        multiband_shift: Between neighbouring bands, if `deltaKz` × `dZ` is in fields of view.
    """

    encoded: Space
    recon: Space
    limits: dict[str, Limit]
    trajectory: str
    trajectory_name: str
    trajectory_parameters: dict[str, float]
    acceleration: tuple[int, int] | None
    calibration_mode: str
    multiband: int
    multiband_shift: float | None

    @property
    def is_3d(self) -> bool:
        return self.encoded.matrix[2] > 1

    def phase_limit(self, counter: str) -> Limit:
        """Of the lines or the partitions. The matrix stands in for limits that are missing."""
        limit = self.limits.get(counter)
        if limit and limit.maximum:
            return limit
        return Limit(0, self._size(counter) - 1, None)

    def centre(self, counter: str) -> int:
        return self.phase_limit(counter).center or self._size(counter) // 2

    def with_limit(self, counter: str, limit: Limit) -> "EncodingSpace":
        return replace(self, limits=self.limits | {counter: limit})

    def _size(self, counter: str) -> int:
        return self.encoded.matrix[1 if counter == LINE else 2]


def read_encoding(values: Values) -> EncodingSpace:
    """A faulty number here would misplace the image, so it is refused instead of left out."""
    notes_before = len(values.notes)
    parallel = values["parallelImaging"]
    factors = [parallel.integer(f"accelerationFactor/kspace_encoding_step_{n}") for n in (1, 2)]
    limits = {
        name: _limit(values, f"encodingLimits/{tag}")
        for name, tag in _LIMIT_NAMES.items()
        if values.text(f"encodingLimits/{tag}/maximum")
    }
    encoding = EncodingSpace(
        encoded=_space(values, "encodedSpace"),
        recon=_space(values, "reconSpace"),
        limits=limits,
        trajectory=values.text("trajectory").lower(),
        trajectory_name=values.text("trajectoryDescription/identifier").lower(),
        trajectory_parameters={
            parameter.text("name").lower(): parameter.number("value") or 0
            for kind in ("Long", "Double")
            for parameter in values.each(f"trajectoryDescription/userParameter{kind}")
        },
        acceleration=(max(factors[0] or 1, 1), max(factors[1] or 1, 1)) if any(factors) else None,
        calibration_mode=parallel.text("calibrationMode").lower(),
        multiband=parallel.integer("multiband/multiband_factor") or 1,
        multiband_shift=_multiband_shift(parallel["multiband"]),
    )
    if unreadable := values.notes[notes_before:]:
        raise RefusedError(unreadable[0].removesuffix(" and was left empty"))
    return encoding


def _multiband_shift(values: Values) -> float | None:
    step, heights = values.number("deltaKz"), values["spacing"].numbers("dZ")
    if step is None or not heights:
        return None
    shift = step * (heights[1] - heights[0] if len(heights) > 1 else heights[0])
    return shift if abs(shift) < 1e3 else None


def _space(values: Values, name: str) -> Space:
    return Space(
        tuple(max(values.integer(f"{name}/matrixSize/{axis}") or 0, 0) for axis in "xyz"),
        tuple(max(values.number(f"{name}/fieldOfView_mm/{axis}") or 0, 0) for axis in "xyz"),
    )


def _limit(values: Values, path: str) -> Limit:
    minimum, maximum, center = (
        values.integer(f"{path}/{name}") for name in ("minimum", "maximum", "center")
    )
    return Limit(max(minimum or 0, 0), max(maximum or 0, 0), center)
