"""Which method meets which scan, and the scores that come of it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import NamedTuple

from recon_core.evaluation.cache import Cache, key_of
from recon_core.evaluation.cases import Case, parse_mask
from recon_core.evaluation.contenders import CoreMethod, TimedImage
from recon_core.evaluation.lpips import Lpips
from recon_core.evaluation.metrics import Reference
from recon_core.prior.catalog import methods_for
from recon_core.prior.files import load_model
from recon_core.runtime.device import choose_device
from recon_core.types import InputError, Method, Options

ADAPTIVE: tuple[Method, ...] = ("biasrecon-paper", "biasrecon")
KEPT_PER_DOMAIN = 8


class Condition(NamedTuple):
    method: Method
    mask: str
    noise: float
    fpc: bool = True
    rpa: bool = True


@dataclass(frozen=True)
class Row:
    """One reconstruction's scores. `lpips` is None without the network for it."""

    case: str
    domain: str
    condition: Condition
    psnr: float
    ssim: float
    lpips: float | None
    seconds: float
    gamma: float | None
    model_sha256: str | None


@dataclass(frozen=True)
class Design:
    """Every mask at the first noise level, and every noise level at the first mask.

    Attributes:
        brief: Methods that run once per slice, at the first mask and noise level.
        ablate: Whether the adaptive methods also run without FPC and RPA, at the first mask.
        models: Each file serves the methods that take its kind.
        redo: Methods whose cached results are ignored.
    """

    methods: Sequence[Method]
    masks: Sequence[str]
    noises: Sequence[float] = (0.0,)
    brief: Sequence[Method] = ()
    ablate: bool = True
    models: Sequence[Path] = ()
    redo: Sequence[Method] = ()
    whole_image: bool = False
    seed: int = 0
    device: str | None = None

    @property
    def ablated(self) -> list[Method]:
        return [m for m in ADAPTIVE if self.ablate and m in self.methods and m not in self.brief]

    def conditions(self) -> list[Condition]:
        for mask in self.masks:
            parse_mask(mask)
        if not all(0 <= noise <= 1 for noise in self.noises):
            raise InputError("the added noise must be a share of bright tissue, from 0 to 1")
        scans = [(self.masks[0], noise) for noise in self.noises]
        scans += [(mask, self.noises[0]) for mask in self.masks[1:]]
        conditions = []
        for (mask, noise), method in product(scans, self.methods):
            if method not in self.brief or (mask, noise) == scans[0]:
                ablates = method in self.ablated and mask == self.masks[0]
                switches = product([True, False] if ablates else [True], repeat=2)
                conditions += [Condition(method, mask, noise, *switch) for switch in switches]
        return list(dict.fromkeys(conditions))

    def model_for(self, method: Method) -> Path | None:
        fitting = [path for path in self.models if method in self._users(path)]
        if len(fitting) > 1:
            raise InputError(f"both {fitting[0]} and {fitting[1]} are models for '{method}'")
        return fitting[0] if fitting else None

    def _users(self, model: Path) -> list[Method]:
        users = methods_for(load_model(model, choose_device(self.device)).kind)
        if not set(users) & set(self.methods):
            raise InputError(f"{model} is a model for {' or '.join(users)}, which is not compared")
        return users


@dataclass
class Study:
    """Runs a design on cases. It keeps all scores, but only a few cases and images for figures."""

    design: Design
    cache: Cache
    lpips: Lpips | None = None
    rows: list[Row] = field(default_factory=list)
    kept: dict[str, list[Case]] = field(default_factory=dict)
    # For each domain's first case: the complete methods at the first mask and noise level.
    examples: dict[str, dict[Method, tuple[Row, TimedImage]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        design = self.design
        self.conditions = design.conditions()
        self.contenders = {
            (method, fpc, rpa): CoreMethod(
                Options(method, fpc, rpa, design.model_for(method), design.device, design.seed),
                self.cache,
                method in design.redo,
            )
            for method, fpc, rpa in dict.fromkeys((t.method, t.fpc, t.rpa) for t in self.conditions)
        }

    def add(
        self, case: Case, track: Callable[[list[Condition]], Iterable[Condition]] = iter
    ) -> None:
        reference = Reference(case.truth, self.design.whole_image)
        kept = self.kept.setdefault(case.domain, [])
        for condition in track(self.conditions):
            row, outcome = self._score(case, reference, condition)
            if not kept and condition[1:] == self.conditions[0][1:]:
                self.examples.setdefault(case.domain, {})[condition.method] = row, outcome
            self.rows.append(row)
        if len(kept) < KEPT_PER_DOMAIN:
            kept.append(case)

    def _score(
        self, case: Case, reference: Reference, condition: Condition
    ) -> tuple[Row, TimedImage]:
        contender = self.contenders[condition.method, condition.fpc, condition.rpa]
        outcome = contender(case.measure(condition.mask, condition.noise))
        image, distance = outcome.image, None
        if lpips := self.lpips:
            pair = [it * reference.region for it in (reference.aligned(image), reference.target)]
            stored = self.cache.fetch(key_of("lpips", *pair), lambda: {"lpips": lpips(*pair)})
            distance = stored["lpips"].item()
        scores = reference.psnr(image), reference.ssim(image), distance
        facts = outcome.seconds, outcome.adaptation["gamma"], contender.provenance.model_sha256
        return Row(case.name, case.domain, condition, *scores, *facts), outcome
