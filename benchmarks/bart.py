"""BART's ESPIRiT and l1-wavelet reconstruction, for the benchmarks to compare with."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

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
    coils, lines, samples = kspace.shape
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # BART's first axis is the fastest, so its order is the reverse of NumPy's.
        (folder / "kspace.hdr").write_text(f"# Dimensions\n{samples} {lines} 1 {coils}\n")
        (folder / "kspace.cfl").write_bytes(kspace.astype(np.complex64).tobytes())
        started = time.perf_counter()
        _run(f"ecalib {calibration} kspace maps", folder)
        _run(f"pics -S -e -i{ITERATIONS} -R W:3:0:{weight} kspace maps image", folder)
        elapsed = time.perf_counter() - started
        per_set = np.fromfile(folder / "image.cfl", np.complex64).reshape(-1, lines, samples)
    return np.sqrt(np.nansum(np.abs(per_set) ** 2, 0)), elapsed


def _run(arguments: str, folder: Path) -> str:
    command = ["bart", *arguments.split()]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
