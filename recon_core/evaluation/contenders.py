"""Whatever turns a scan into an image, with its results cached."""

import json
import time
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from recon_core import Measurements, Options, reconstruct, warm_up
from recon_core.evaluation.cache import Arrays, Cache, key_of
from recon_core.evaluation.cases import Magnitude


@dataclass(frozen=True)
class TimedImage:
    """The magnitude image, the `Adaptation` as plain JSON, and the wall time that they took."""

    image: Magnitude
    adaptation: dict[str, Any]
    seconds: float


class Contender(ABC):
    """`identity` is all that its images depend on besides the scan. `redo` ignores the cache."""

    identity: list[Any]

    def __init__(self, cache: Cache, redo: bool = False):
        self.cache, self.redo = cache, redo

    def __call__(self, scan: Measurements) -> TimedImage:
        def compute() -> Arrays:
            start = time.perf_counter()
            image, adaptation = self.run(scan)
            seconds = time.perf_counter() - start
            return {"image": image, "adaptation": json.dumps(adaptation), "seconds": seconds}

        found = self.cache.fetch(key_of(self.identity, scan.kspace, scan.noise), compute, self.redo)
        return TimedImage(
            found["image"], json.loads(found["adaptation"].item()), found["seconds"].item()
        )

    @abstractmethod
    def run(self, scan: Measurements) -> tuple[Magnitude, dict[str, Any]]:
        """The magnitude of a scan of one slice, and what was learned about it."""


class CoreMethod(Contender):
    """One of the core's methods."""

    def __init__(self, options: Options, cache: Cache, redo: bool = False):
        super().__init__(cache, redo)
        self.options, self.provenance = options, warm_up(options)
        self.identity = [
            version("biasrecon"),
            *(options.method, options.fpc, options.rpa, options.seed),
            *(self.provenance.model_sha256, self.provenance.precision),
        ]

    def run(self, scan: Measurements) -> tuple[Magnitude, dict[str, Any]]:
        result = reconstruct(scan, **asdict(self.options))
        return np.abs(result.image[0]), asdict(result.adaptation)
