"""The scans that settings are chosen on: held-out subjects, with shifts that training lacks.

Fully sampled raw files, such as of phantoms, add real coils. No evaluation scan belongs here.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from scipy import ndimage

from adapters.images.corpus import MANIFEST, read_corpus
from adapters.images.kspace import read_full_series
from recon_core import reconstruct
from recon_core.evaluation.cases import Case
from recon_core.evaluation.metrics import Reference
from recon_core.evaluation.simulated import SimulatedScanner, held_out_slices
from recon_core.evaluation.tables import Table
from recon_core.physics.fourier import to_image, to_kspace
from recon_core.simulation.fields import Rng
from recon_core.types import ComplexArray

SIDE, NOISE = 192, 0.008
CONDITIONS = (("gaussian4", 0.0), ("uniform4", 0.0), ("gaussian8", 0.0), ("gaussian4", 0.05))


def unshifted(kspace: ComplexArray, rng: Rng) -> ComplexArray:
    return kspace


def resampled(kspace: ComplexArray, rng: Rng) -> ComplexArray:
    """Four coils, whose images were turned by linear interpolation. That colours the noise."""
    images = to_image(torch.from_numpy(kspace[::2])).numpy()
    turned = ndimage.rotate(images, rng.uniform(3, 20), (1, 2), reshape=False, order=1, mode="wrap")
    return to_kspace(torch.from_numpy(turned)).numpy()


def enlarged(kspace: ComplexArray, rng: Rng) -> ComplexArray:
    """Four coils at a low resolution, interpolated. Outer k-space holds next to no noise."""
    images = to_image(torch.from_numpy(kspace[1::2])).numpy()
    small = ndimage.zoom(images, (1, 0.7, 0.7), order=1)
    return to_kspace(torch.from_numpy(ndimage.zoom(small, (1, 1.4, 1.4), order=2))).numpy()


def coupled(kspace: ComplexArray, rng: Rng) -> ComplexArray:
    """Coils that pick up each other's signal and noise, with gains of their own."""
    coils = len(kspace)
    mixing = np.eye(coils) + 0.3 * (rng.normal(size=(coils, coils, 2)) @ [1, 1j])
    return np.tensordot(mixing * rng.lognormal(0, 0.3, (coils, 1)), kspace, 1)


def moved(kspace: ComplexArray, rng: Rng) -> ComplexArray:
    """The patient shifts a little between the shots of a turbo spin echo, whose echoes decay."""
    lines, shots = kspace.shape[1], 12
    shifts = rng.normal(0, 0.25, shots)[np.arange(lines) % shots]
    frequencies = np.fft.fftshift(np.fft.fftfreq(lines))
    decay = np.exp(-0.06 * (np.arange(lines) // shots))
    return kspace * (decay * np.exp(2j * np.pi * shifts * frequencies))[:, None]


def three_coils(kspace: ComplexArray, rng: Rng) -> ComplexArray:
    return kspace[::3]


SHIFTS: list[Callable[[ComplexArray, Rng], ComplexArray]] = [
    unshifted,
    resampled,
    enlarged,
    coupled,
    moved,
    three_coils,
]


def cases(corpus: Path, raw_files: list[Path], per_shift: int) -> Iterator[Case]:
    slices = held_out_slices(list(read_corpus(corpus / MANIFEST)), 6)
    for number, shift in enumerate(SHIFTS):
        for seed in range(number * per_shift, (number + 1) * per_shift):
            item = slices[(seed + seed // len(slices)) % len(slices)]
            scanner = SimulatedScanner.of(item, SIDE, NOISE, seed)
            kspace = shift(scanner.scan(scanner.magnitude), np.random.default_rng(seed))
            yield Case(item.anatomy, shift.__name__.replace("_", " "), kspace.astype(np.complex64))
    for path in raw_files:
        measurements = next(read_full_series(path)).measurements
        yield Case(path.stem, "real coils", np.array(measurements.kspace[len(measurements) // 2]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder that the model was trained on")
    parser.add_argument("raw_files", type=Path, nargs="*")
    parser.add_argument("--slices", type=int, default=2, help="for each shift")
    parser.add_argument("--model", type=Path, help="in place of the packaged sampler")
    arguments = parser.parse_args()

    switches = {"Neither": (False, False), "RPA": (False, True), "RPA and FPC": (True, True)}
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for case in cases(arguments.corpus, arguments.raw_files, arguments.slices):
        reference = Reference(case.truth)
        for mask, noise in CONDITIONS:
            for name, (fpc, rpa) in switches.items():
                scan = case.measure(mask, noise)
                image = reconstruct(scan, fpc=fpc, rpa=rpa, model=arguments.model).image[0]
                scores[case.domain][name].append(reference.psnr(np.abs(image)))
    rows = [
        [shift, *(f"{fmean(s):.2f}" for s in found.values())] for shift, found in scores.items()
    ]
    print(Table("Mean PSNR in dB", ["Shift", *switches], rows).markdown())


if __name__ == "__main__":
    main()
