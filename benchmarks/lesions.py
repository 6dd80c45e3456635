"""How much of a small lesion's contrast survives, and how often a spot is invented.

Slices of subjects that training holds out are scanned twice, with and without lesions, through the
same simulated coils and noise. For each slice and mask, BART gets the weight with the best PSNR.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from adapters.images.corpus import MANIFEST, read_corpus
from benchmarks.bart import bart_version, run_bart
from node.cli.terminal import progress_bar
from recon_core import Measurements, Options
from recon_core.evaluation import lesions
from recon_core.evaluation.cache import Cache
from recon_core.evaluation.cases import Case, Magnitude
from recon_core.evaluation.contenders import Contender, CoreMethod
from recon_core.evaluation.metrics import Reference
from recon_core.evaluation.simulated import SimulatedScanner, held_out_slices
from recon_core.evaluation.tables import Table

MASKS = ("gaussian4", "gaussian8")
SIDE, NOISE = 192, 0.015
BART_WEIGHTS = (0.001, 0.003, 0.01)


class Bart(Contender):
    def __init__(self, weight: float, cache: Cache):
        super().__init__(cache)
        self.weight, self.identity = weight, ["bart", bart_version(), weight]

    def run(self, scan: Measurements) -> tuple[Magnitude, dict[str, Any]]:
        return run_bart(scan.kspace[0], weight=self.weight)[0], {}


class Findings:
    """Of one method at one mask."""

    def __init__(self) -> None:
        self.shares: list[tuple[lesions.Lesion, float]] = []
        self.spots: list[int] = []
        self.psnr: list[float] = []

    def add(
        self, settings: list[Contender], mask: str, cases: list[Case], placed: list[lesions.Lesion]
    ) -> None:
        reference, scan = Reference(cases[0].truth), cases[0].measure(mask)
        best = max(settings, key=lambda setting: reference.psnr(setting(scan).image))
        without, with_lesions = (best(case.measure(mask)).image for case in cases)
        gain = reference.gain(without) / reference.gain(reference.truth)
        change, true_change = gain * (with_lesions - without), cases[1].truth - cases[0].truth
        self.shares += [(one, one.surviving_share(change, true_change)) for one in placed]
        self.spots.append(lesions.false_spots(gain * without, reference.truth, reference.region))
        self.psnr.append(reference.psnr(without))

    def summary(self) -> dict[str, str]:
        groups = defaultdict(list)
        for lesion, share in self.shares:
            groups[lesion.diameter, lesion.contrast].append(share)
        shares = [share for _, share in self.shares]
        return {
            **{f"{d} px, contrast {c:+}": f"{fmean(groups[d, c]):.0%}" for d, c in sorted(groups)},
            f"all {len(shares)} lesions": f"{fmean(shares):.1%}",
            "lesions that keep under half": str(sum(share < 0.5 for share in shares)),
            "false spots per slice": f"{fmean(self.spots):.1f}",
            "slices with a false spot": f"{np.count_nonzero(self.spots)} of {len(self.spots)}",
            "PSNR": f"{fmean(self.psnr):.2f}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder that the model was trained on")
    parser.add_argument("-o", "--output", type=Path, required=True, help="for the cache")
    parser.add_argument("--slices", type=int, default=8)
    parser.add_argument("--model", type=Path, help="in place of the packaged sampler")
    parser.add_argument("--redo", action="store_true", help="ignore the default's cached images")
    arguments = parser.parse_args()

    cache = Cache(arguments.output / "cache")
    contenders: dict[str, list[Contender]] = {
        "biasrecon": [CoreMethod(Options(model=arguments.model), cache, arguments.redo)],
        "BART": [Bart(weight, cache) for weight in BART_WEIGHTS],
        "SENSE": [CoreMethod(Options("sense"), cache)],
    }
    findings = {(name, mask): Findings() for mask in MASKS for name in contenders}
    slices = held_out_slices(list(read_corpus(arguments.corpus / MANIFEST)), arguments.slices)
    with progress_bar() as progress:
        for seed, item in enumerate(progress.track(slices, description="slices")):
            scanner = SimulatedScanner.of(item, SIDE, NOISE, seed)
            plain = scanner.magnitude.numpy()
            placed = lesions.place_lesions(plain, np.random.default_rng(seed))
            images = (plain, lesions.with_lesions(plain, placed))
            cases = [Case("", item.anatomy, scanner.scan(torch.from_numpy(it))) for it in images]
            for (name, mask), found in findings.items():
                found.add(contenders[name], mask, cases, placed)

    columns = [found.summary() for found in findings.values()]
    header = ["", *(f"{name} {mask[-1]}×" for name, mask in findings)]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    print(Table("Contrast that survives, and false spots", header, rows).markdown())


if __name__ == "__main__":
    main()
