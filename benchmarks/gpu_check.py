"""All that needs a GPU, in one table. Without a GPU the same steps run on the CPU at toy sizes.

It needs no data and no installation: torch, NumPy, SciPy, numba and safetensors are enough.
"""

import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import torch

from recon_core import reconstruct
from recon_core.methods import convdecoder
from recon_core.methods.biasrecon import graphs
from recon_core.methods.linear import RegularisedSense
from recon_core.physics.compression import compression
from recon_core.runtime.device import choose_device
from recon_core.simulation import head_kspace, masks
from recon_core.simulation.objects import random_shapes
from recon_core.training import loop
from recon_core.training.stages import set_up
from recon_core.types import ComplexArray, Method, Slice

Finding = tuple[str, bool | None]  # What was found, and whether it passes. None is skipped.
DEVICE = choose_device()
ON_GPU = DEVICE.type == "cuda"
SIDE = 128 if ON_GPU else 32
MIN_AGREEMENT = 40  # dB


def scan(slices: int = 2, side: int = SIDE, sampling: str = "lines") -> ComplexArray:
    kspace = head_kspace(min(slices, 4), 8, (side, side), 0.01)
    kspace = kspace[np.arange(slices) % len(kspace)]
    if sampling == "points":
        return kspace * masks.gaussian_points(np.random.default_rng(0), (side, side), 4, 12)
    if sampling == "frames":
        lines = np.stack([masks.uniform_lines(side, 4, 0, shift) for shift in range(8)])
        return kspace[None, :1] * lines[:, None, None, :, None]
    return kspace * masks.uniform_lines(side, 4, masks.calibration_lines(side, 4))[:, None]


def agreement(image: ComplexArray, reference: ComplexArray) -> Finding:
    error = np.mean((np.abs(image) - np.abs(reference)) ** 2)
    if not error:
        return "equal", True
    psnr = 10 * np.log10(np.abs(reference).max() ** 2 / error)
    return f"{psnr:.1f} dB", bool(psnr > MIN_AGREEMENT)


def against_the_cpu(method: Method, sampling: str = "lines", side: int = SIDE) -> Finding:
    if method in ("tv", "l1-wavelet") and not find_spec("sigpy"):
        return "needs sigpy", None
    kspace = scan(2 if side == SIDE else 1, side, sampling)
    # Its fit is chaotic, so only its first steps can agree. It also sees each virtual coil's phase,
    # which is arbitrary and differs between devices.
    kspace = kspace[:, :1] if method == "convdecoder" else kspace
    with patch.object(convdecoder, "STEPS", 2):
        image = reconstruct(kspace, method).image
        if not ON_GPU:
            return "it ran, with nothing to compare", None
        return agreement(image, reconstruct(kspace, method, device="cpu").image)


def many_eigenvectors() -> Finding:
    """More matrices than cuSOLVER takes at once, of a size at which it has been seen to err."""
    torch.manual_seed(0)
    samples = torch.randn(40_000 if ON_GPU else 100, 20, 24, dtype=torch.complex64, device=DEVICE)
    rows = compression(samples, 20)
    covariance = rows @ samples @ samples.mH @ rows.mH
    error = (covariance.triu(1).abs().max() / covariance.abs().max()).item()
    return f"off the diagonal by {error:.0e}", error < 1e-4


def graphs_against_plain_calls() -> Finding:
    if not ON_GPU:
        return "needs CUDA", None
    kspace, store = scan(1, 160), graphs.Graphs(graphs.record)
    with patch.dict(graphs.BY_DEVICE, cuda=store):
        images = [reconstruct(kspace).image for _ in range(graphs.SIGHTINGS + 1)]
    found, passes = agreement(images[-1], images[0])
    return f"{found}, {len(store.recorded)} recorded", passes and bool(store.recorded)


def repeatability() -> Finding:
    kspace = scan(6, 2 * SIDE)
    first, second = (reconstruct(kspace).image for _ in range(2))
    return agreement(first, second)[0], np.array_equal(first, second)


def out_of_memory() -> Finding:
    """The GPU is given a third of what the scan took. The CPU pretends to be short."""
    kspace = scan(24, 320) if ON_GPU else scan(4)
    if not ON_GPU:
        expected, solve = reconstruct(kspace, "sense").image, RegularisedSense.solve

        def one_at_most(method: RegularisedSense, problem, adaptation):  # noqa: ANN001, ANN202
            if len(problem) > 1:
                raise torch.OutOfMemoryError
            return solve(method, problem, adaptation)

        with patch.object(RegularisedSense, "solve", one_at_most):
            return agreement(reconstruct(kspace, "sense").image, expected)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    kept, expected = torch.cuda.memory_reserved(), reconstruct(kspace).image
    allowed = kept + (torch.cuda.max_memory_reserved() - kept) / 3
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        found, passes = agreement(reconstruct(kspace).image, expected)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    times = torch.cuda.memory_stats()["num_ooms"]
    return f"{found}, after running out {times} times", passes and times > 0


def training() -> Finding:
    """Both stages from nothing, on phantoms."""
    rng, gains, start = np.random.default_rng(0), [], None
    slices = [Slice(random_shapes(rng, 128).numpy(), f"subject {n}") for n in range(20)]
    with tempfile.TemporaryDirectory() as folder:
        for stage, steps in (("score", 200), ("sampler", 60)):
            task, _ = set_up(stage, slices, start, "small", 0, DEVICE)
            with torch.no_grad():
                before = task.validate()
            start, reports = Path(folder, stage), list[loop.StepReport]()
            loop.train(task, loop.Plan(steps if ON_GPU else 2, 2e-3), start, reports.append)
            gains.append((reports[-1].validation_psnr or np.nan) - before)
    return "score {:+.2f} dB, sampler {:+.2f} dB".format(*gains), all(gain > 0 for gain in gains)


def speed(slices: int, side: int) -> Finding:
    kspace, seconds = scan(slices, side), []
    for _ in range(9 if ON_GPU else 2):
        start = time.perf_counter()
        image = reconstruct(kspace).image
        seconds.append(time.perf_counter() - start)
    found = f"{median(seconds[1:]):.2f} s, the first time {seconds[0]:.2f} s"
    return found, bool(np.isfinite(image).all())


def checks() -> Iterator[tuple[str, Callable[[], Finding]]]:
    for slices, side in ((32, 320), (1, 256)) if ON_GPU else ((2, SIDE),):
        yield f"Time for {slices} × 8 × {side}", partial(speed, slices, side)
    for sampling in ("lines", "points", "frames"):
        for method in ("biasrecon", "sense", "zero-filled"):
            yield (
                f"{method} on {sampling}, against the CPU",
                partial(against_the_cpu, method, sampling),
            )
    for method in ("modl", "dds", "biasrecon-paper", "tv", "l1-wavelet", "convdecoder"):
        yield f"{method}, against the CPU", partial(against_the_cpu, method, side=SIDE // 2)
    yield "Many eigenvectors at once", many_eigenvectors
    yield "Graphs against plain calls", graphs_against_plain_calls
    yield "The same scan twice", repeatability
    yield "Running out of memory", out_of_memory
    yield "A short training run", training


def main() -> int:
    place = f"GPU: {torch.cuda.get_device_name()}" if ON_GPU else "NO GPU: the CPU, at toy sizes"
    print(f"{place}. torch {torch.__version__}\n\n| Check | Found | Result | Seconds |")
    print("|---|---|---|---|")
    failures = 0
    for name, check in checks():
        start = time.perf_counter()
        try:
            found, passes = check()
        except Exception as error:  # The other checks still have something to say.
            traceback.print_exc()
            found, passes = type(error).__name__, False
        result = {True: "passed", False: "FAILED", None: "skipped"}[passes]
        print(f"| {name} | {found} | {result} | {time.perf_counter() - start:.1f} |", flush=True)
        failures += passes is False
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
