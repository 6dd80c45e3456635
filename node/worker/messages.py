"""What the node and its worker process say to each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from adapters.scan import Identity, Protocol, Scanner
from node.records.states import State
from recon_core.types import Adaptation, Method, Provenance


@dataclass(frozen=True)
class Job:
    """Reconstruct `raw` into `folder`. Without a method, the rules choose."""

    scan_id: str
    raw: Path
    raw_sha256: str | None
    folder: Path
    method: Method | None
    may_skip: bool


@dataclass(frozen=True)
class Glance:
    """Read only the header of `raw`, and answer with its `Priority`."""

    raw: Path


@dataclass(frozen=True)
class Priority:
    """Whether a rule makes a scan urgent, and the measurement ids of it and of those it needs."""

    is_urgent: bool = False
    measurement_id: str = ""
    dependencies: tuple[str, ...] = ()


@dataclass(frozen=True)
class Heartbeat:
    """A sign of life."""


class Described(NamedTuple):
    """What the scan's header says."""

    identity: Identity
    scanner: Scanner
    protocol: Protocol


@dataclass(frozen=True)
class SeriesRecord:
    """What one method made of one series. `file` is a name within the job's folder."""

    index: int
    label: str
    adaptation: Adaptation
    provenance: Provenance
    timings: dict[str, float]
    sampling: dict[str, Any]
    file: str
    file_sha256: str
    pixels_sha256: str


@dataclass(frozen=True)
class Done:
    """The job's folder holds every series.

    Attributes:
        settings: All that a replay needs beside the raw data.
        content_sha256: Equal for two scans with the same header and images, whatever their format.
    """

    series: tuple[SeriesRecord, ...]
    settings: dict[str, Any]
    notes: tuple[str, ...]
    has_orientation: bool
    fft_sign: int
    content_sha256: str


@dataclass(frozen=True)
class Ended:
    """The scan gives no image: it is `skipped`, `rejected`, `incomplete` or `failed`."""

    state: State
    reason: str


@dataclass(frozen=True)
class Postponed:
    """The scan must wait, through no fault of its own. The reason holds no patient data.

    Attributes:
        others_may_pass: The fault may not concern other scans, so they go first.
        needs_new_worker: The process that met the fault must not be used again.
    """

    reason: str
    others_may_pass: bool = False
    needs_new_worker: bool = False


@dataclass(frozen=True)
class Died:
    """The worker exited or hung."""

    reason: str


Outcome = Done | Priority | Ended | Postponed | Died
