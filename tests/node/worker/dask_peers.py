"""A real Dask scheduler and workers, as processes on loopback.

A worker loads this module first. It then notes each batch that it is given, stops at the first one
if there is a file `stall` in its folder, and takes `weights.safetensors` there as its model.
"""

import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

HOST = "127.0.0.1"


def dask_setup(worker):
    from recon_core import jobs, reconstruction

    solve, load = jobs._by_each_method, reconstruction.load_method
    weights = Path("weights.safetensors").absolute()

    def noting(*arguments):
        with Path("batches").open("a") as file:
            file.write("x")
        if Path("stall").exists():
            threading.Event().wait()
        return solve(*arguments)

    jobs._by_each_method = noting
    jobs.load_method = reconstruction.load_method = lambda o: load(
        replace(o, model=weights) if weights.exists() else o
    )


class Process:
    def __init__(self, folder, *arguments):
        folder.mkdir(exist_ok=True)
        self.folder, self.log = folder, folder / "log"
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "dask",
                    *map(str, arguments),
                    "--host",
                    HOST,
                    "--no-dashboard",
                ],
                cwd=folder,
                stderr=log,
                env=os.environ | {"DASK_TEMPORARY_DIRECTORY": str(folder)},
            )

    def has_logged(self, words):
        assert self.process.poll() is None, self.log.read_text()
        return words in self.log.read_text()

    def batches(self):
        file = self.folder / "batches"
        return len(file.read_text()) if file.exists() else 0

    def kill(self):
        self.process.kill()
        self.process.wait()
