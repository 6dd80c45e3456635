"""How large raw data may be. Each default lies above what real scans bring."""

from dataclasses import dataclass

XML_DEPTH = 32
XML_ELEMENTS = 100_000


@dataclass(frozen=True)
class Limits:
    """Past one of these a scan is refused, in a line that names it.

    Attributes:
        matrix: Points along one axis, oversampling included.
        scan_gb: The raw data, and also the assembled k-space of one series.
    """

    header_mb: float = 16
    message_mb: float = 64
    scan_gb: float = 64
    readouts: int = 4_000_000
    matrix: int = 4096
    coils: int = 256
    images: int = 50_000

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value > 0:
                raise ValueError(f"{name} must be above 0")

    def check(self, name: str, value: float, what: str) -> None:
        """Refuses `what` if `value`, in bytes for a size, is past the limit `name`."""
        limit = getattr(self, name)
        if value > limit * {"_mb": 1e6, "_gb": 1e9}.get(name[-3:], 1):
            from adapters.scan import RefusedError  # Settings load this module, but not numpy.

            raise RefusedError(f"{what} is past the limit of limits.{name} = {limit:.10g}")


DEFAULT_LIMITS = Limits()
