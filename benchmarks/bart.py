"""BART's ESPIRiT and l1-wavelet reconstruction, for the benchmarks to compare with."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recon_core.physics import nufft

ITERATIONS = 100


def bart_version() -> str:
    """Ends the program if BART is not installed."""
    if shutil.which("bart") is None:
        sys.exit("error: this benchmark needs BART: apt-get install bart")
    return _run("version", Path()).strip()


def run_bart(
    kspace: NDArray[np.complex64], calibration: str = "-m1", weight: float = 0.003
) -> tuple[NDArray[np.float32], float]:
    """The magnitude [phase, readout] of one slice [coils, phase, readout], and BART's wall time.

    `calibration` holds the options of `ecalib`, and `weight` is λ of `pics`.
    """
    commands = [f"ecalib {calibration} kspace maps", f"{_pics(weight)} kspace maps image"]
    return _reconstruct({"kspace": kspace[:, None]}, commands, kspace.shape[1:])


def run_bart_off_grid(
    samples: NDArray[np.complex64], points: NDArray[np.floating], side: int, weight: float = 0.003
) -> tuple[NDArray[np.float32], float]:
    """As `run_bart`, of [coils, readouts, samples] at x and y in cycles per pixel.

    It is given our density weights. Without the damping of the centre's fit, a spiral's maps fail.
    """
    cycles = np.float32(side * points)
    density = nufft.density_weights(cycles.reshape(-1, 2), (side, side))
    arrays = {
        "samples": samples[..., None],
        "points": np.pad(cycles, ((0, 0), (0, 0), (0, 1))),
        "weights": density.reshape(*points.shape[:2], 1) ** 0.5,
        "central": np.pad(cycles[is_central := abs(cycles).max(2) < 16], ((0, 0), (0, 1)))[None],
        "centre": samples[:, None, is_central, None],
    }
    commands = [
        "nufft -i -l 0.01 -t -d 32:32:1 central centre coarse",
        "fft -u 3 coarse block",
        f"resize -c 0 {side} 1 {side} block calibration",
        "ecalib -r 20 -m1 calibration maps",
        f"{_pics(weight)} -t points -p weights samples maps image",
    ]
    return _reconstruct(arrays, commands, (side, side))


def _pics(weight: float) -> str:
    return f"pics -S -e -i{ITERATIONS} -R W:3:0:{weight}"


def _reconstruct(
    arrays: dict[str, NDArray[Any]], commands: list[str], shape: tuple[int, ...]
) -> tuple[NDArray[np.float32], float]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, array in arrays.items():
            # BART's first axis is the fastest, so its order is the reverse of NumPy's.
            sizes = " ".join(map(str, array.shape[::-1]))
            (folder / f"{name}.hdr").write_text(f"# Dimensions\n{sizes}\n")
            (folder / f"{name}.cfl").write_bytes(array.astype(np.complex64).tobytes())
        started = time.perf_counter()
        for command in commands:
            _run(command, folder)
        elapsed = time.perf_counter() - started
        per_set = np.fromfile(folder / "image.cfl", np.complex64).reshape(-1, *shape)
    return np.sqrt(np.nansum(np.abs(per_set) ** 2, 0)), elapsed


def _run(arguments: str, folder: Path) -> str:
    command = ["bart", *arguments.split()]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
