"""Each kind of scan against a known truth: the AI series, the conventional one, and BART.

python -m benchmarks.kinds
python -m benchmarks.kinds --only radial spiral --kspace slice.npz

Every scan is made as raw data and goes through its planner. Beside the conventional series stands
the best of four dampings, and BART gets the best of four weights, both chosen with the truth.
"""

import argparse
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy import ndimage

import recon_core
from adapters.mrd.io.raw import RawScan
from adapters.mrd.reader import read_scan
from benchmarks import scans
from benchmarks.bart import bart_version, run_bart_off_grid
from benchmarks.scans import Array, disc, weighted
from recon_core.evaluation.metrics import Reference
from recon_core.finishing import finish
from recon_core.finishing.diffusion import measure_diffusion
from recon_core.finishing.flow import measure_flow
from recon_core.methods import linear
from recon_core.physics.fourier import crop, to_image, to_kspace
from recon_core.simulation import head_kspace
from recon_core.types import ComplexArray, ImageStack, Measurements, Method

SIDE, NOISE = 128, 0.02
METHODS: tuple[Method, ...] = ("biasrecon", "sense")
DAMPINGS = (1 / 3, 3, 9)  # times the default
BART_WEIGHTS = (0.003, 0.006, 0.012, 0.024)
CINE_FRAMES = 12


def magnitudes(kspace: ComplexArray) -> Array:
    return np.linalg.norm(to_image(kspace), axis=-3)


@lru_cache(maxsize=1)
def planned(raw: RawScan) -> Measurements:
    (acquisition,) = read_scan([raw]).acquisitions()
    return acquisition.measurements


def series(raw: RawScan, method: Method) -> list[ImageStack]:
    result = recon_core.reconstruct(planned(raw), method)
    return finish(planned(raw), result, [measure_diffusion, measure_flow])


def psnr(images: Array, truth: Array) -> float:
    pairs = zip(np.abs(images), truth, strict=True)
    return float(np.mean([Reference(true).psnr(image) for image, true in pairs]))


def compare(
    name: str, raw: RawScan, truth: Array, bart: float | None = None
) -> list[list[ImageStack]]:
    """Prints a row of the table, and returns each method's series."""
    stacks = [series(raw, method) for method in METHODS]
    ours, sense = (psnr(each[0].pixels, truth) for each in stacks)
    tuned, damping = sense, linear.damping
    for factor in DAMPINGS:
        with patch.object(linear, "damping", lambda problem, f=factor: f * damping(problem)):
            tuned = max(tuned, psnr(series(raw, "sense")[0].pixels, truth))
    row = f"{name:34}{ours:7.2f}{sense:7.2f}{tuned:7.2f}{ours - tuned:+7.2f}"
    print(row + (f"{bart:7.2f}{ours - bart:+7.2f}" if bart else ""), flush=True)
    return stacks


def report(name: str, shares: list[float]) -> None:
    print(f"  {name:32}" + "".join(f"{share:+7.1%}" for share in shares), flush=True)


def epi(kspace: ComplexArray) -> None:
    for step in (2, 3):
        compare(
            f"EPI, {step}× and 6/8", scans.epi([kspace[:1]], NOISE, step), magnitudes(kspace[:1])
        )


def diffusion(kspace: ComplexArray) -> None:
    kspace, lesion, oedema = kspace[:1], disc(SIDE, -0.15, 0.15, 0.05), disc(SIDE, 0.2, -0.1, 0.07)
    adc = np.select([lesion < 1, oedema < 1], [400, 1500], 800)
    (truth,) = magnitudes(kspace)
    tissue = (truth > 0.4 * np.percentile(truth, 99)) & (np.minimum(lesion, oedema) > 2)
    truth = np.stack([truth] + [truth * np.exp(-scans.B_VALUE * adc / 1e6)] * 3)
    for noise in (NOISE / 2, NOISE):
        raw = scans.diffusion(kspace, noise, adc / 1e6, 3)
        stacks = compare(f"Diffusion, noise of {noise:.0%}", raw, truth)
        for value, region in ((400, lesion < 0.6), (800, tissue), (1500, oedema < 0.6)):
            found = [each[-1].pixels[0, region].mean() for each in stacks]
            report(f"error of an ADC of {value}", [each / value - 1 for each in found])


def cine(kspace: ComplexArray) -> None:
    still = magnitudes(crop(kspace[0], 96, 96))
    still /= np.percentile(still, 99)

    def image_at(share: float) -> Array:
        """A bright pool that contracts and refills."""
        pool = disc(96, 0.05, 0, 0.13 + 0.04 * np.cos(2 * np.pi * share))
        return still + (1 - still) * (10 * (1 - pool)).clip(0, 1)

    truth = np.stack([image_at(frame / CINE_FRAMES) for frame in range(CINE_FRAMES)])
    compare("Gated cine, 3×", scans.cine(image_at, NOISE, 3, CINE_FRAMES), truth)


def flow(kspace: ComplexArray) -> None:
    vessels = {
        "16": (disc(SIDE, 0.2, -0.1, 8 / SIDE), 80),
        "8": (disc(SIDE, -0.15, 0.15, 4 / SIDE), -60),
    }
    velocity = sum(peak * (1 - vessel).clip(0) for vessel, peak in vessels.values())
    raw = scans.flow(kspace[:1], NOISE, 3, np.asarray(velocity))
    stacks = compare("Phase contrast, 3×", raw, magnitudes(kspace[:1]))
    for width, (vessel, peak) in vessels.items():
        true = peak * (1 - vessel[vessel < 1]).mean()
        found = [each[-1].pixels[0, vessel < 1].mean() for each in stacks]
        report(f"error of velocity, {width} pixels wide", [each / true - 1 for each in found])


def multiband(kspace: ComplexArray) -> None:
    """Leakage is the most that a patch of another slice changes, as a disc of the first does."""
    spot = disc(SIDE, 0.2, -0.1, 0.07) < 1
    for bands, step in ((2, 1), (3, 1), (2, 2)):
        # The coils stand in two rings, and each sees the nearer slices better.
        nearness = np.outer(np.linspace(-1, 1, bands), (-1) ** np.arange(kspace.shape[1]))
        gains = np.exp((0.4 + 0.3j) * nearness) / np.cosh(0.8 * nearness) ** 0.5
        slices = kspace[:bands] * gains[..., None, None].astype(np.complex64)
        truth, changed = magnitudes(slices), slices.copy()
        name = f"{bands} slices at once, {step}× in plane"
        before = compare(name, scans.multiband(slices, NOISE, step), truth)
        changed[0] = weighted(slices[0], 1 + spot / 2)
        raw, leaks = scans.multiband(changed, NOISE, step, slices), []
        for method, stacks in zip(METHODS, before, strict=True):
            change = np.abs(series(raw, method)[0].pixels) - np.abs(stacks[0].pixels)
            patches = ndimage.uniform_filter(change[1:], (1, 12, 12))
            leaks.append(np.abs(patches).max() / change[0, spot].mean())
        report("leakage", leaks)


def off_grid(name: str, trajectory: Callable[[int], Array], kspace: ComplexArray) -> None:
    points, truth = trajectory(SIDE), magnitudes(kspace[:1])
    samples = scans.samples_at(kspace[:1], NOISE, points)
    scores = {
        weight: psnr(run_bart_off_grid(samples[0], points, SIDE, weight)[0][None], truth)
        for weight in BART_WEIGHTS
    }
    compare(name, scans.off_grid(samples, points, SIDE), truth, max(scores.values()))
    print("  BART by weight: " + ", ".join(f"{w} {score:.2f}" for w, score in scores.items()))


def stars(kspace: ComplexArray) -> None:
    points = scans.golden_spokes(SIDE)
    raw = scans.off_grid(scans.samples_at(to_kspace(kspace, 0), NOISE, points), points, SIDE, True)
    compare("Stack of stars, 32 spokes", raw, magnitudes(kspace))


KINDS: dict[str, Callable[[ComplexArray], None]] = {
    "epi": epi,
    "diffusion": diffusion,
    "cine": cine,
    "flow": flow,
    "multiband": multiband,
    "radial": partial(off_grid, "Radial, 32 spokes", scans.golden_spokes),
    "spiral": partial(off_grid, "Spiral, 16 arms, 3× outside", scans.spiral_arms),
    "stars": stars,
}


def slices_of(path: Path) -> ComplexArray:
    """Four of one: the anatomy is turned through right angles, and its coils with it."""
    images = to_image(crop(np.load(path)["kspace"], SIDE, SIDE))
    images /= np.percentile(np.linalg.norm(images, axis=0), 99)
    return to_kspace(np.stack([np.rot90(images, turns, (1, 2)) for turns in range(4)]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", default=list(KINDS), choices=list(KINDS))
    parser.add_argument(
        "--kspace", type=Path, help="in place of the drawn head: `kspace`, [coils, phase, readout]"
    )
    parser.add_argument("--coils", type=int, default=8, help="of the drawn head")
    arguments = parser.parse_args()
    path = arguments.kspace
    kspace = slices_of(path) if path else head_kspace(4, arguments.coils, (SIDE, SIDE), 0)
    print(f"PSNR in dB, BART {bart_version()}")
    print(f"{'':34}{'AI':>7}{'SENSE':>7}{'tuned':>7}{'lead':>7}{'BART':>7}{'lead':>7}")
    for kind in arguments.only:
        KINDS[kind](kspace)


if __name__ == "__main__":
    main()
