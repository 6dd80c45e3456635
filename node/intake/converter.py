"""Running a vendor's converter: without a shell, and with a deadline."""

import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from adapters.scan import RefusedError
from node.settings.intake import Converter, Watch
from node.text import printable


def converter_for(watch: Watch | None, path: Path) -> Converter | None:
    converters = watch.converters if watch else ()
    return next((c for c in converters if fnmatchcase(path.name.lower(), c.pattern.lower())), None)


def convert(
    converter: Converter, source: Path, folder: Path, stopping: threading.Event | None = None
) -> list[Path]:
    """The files that it wrote into the empty `folder`, in the order of their measurements.

    Raises RefusedError if it fails, and InterruptedError if `stopping` is set.
    """
    files = {"{input}": str(source.absolute()), "{output}": str(folder.absolute() / "scan.h5")}
    command = [
        re.sub(r"\{(in|out)put\}", lambda m: files[m[0]], part) for part in converter.command
    ]
    name = f"the converter {Path(command[0]).name}"
    deadline = time.monotonic() + converter.timeout_s
    with tempfile.TemporaryFile(dir=folder) as output:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=folder,
                env={k: v for k, v in os.environ.items() if not k.startswith("BIASRECON_")},
                start_new_session=True,
            )
        except OSError as error:
            raise OSError(error.errno, f"{name} cannot be run: {error.strerror}") from None
        try:
            while process.poll() is None:
                if stopping and stopping.is_set():
                    raise InterruptedError
                if time.monotonic() > deadline:
                    raise RefusedError(f"{name} ran past its timeout_s = {converter.timeout_s:g}")
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(max(0, output.tell() - 300))
        lines = output.read().decode(errors="replace").strip().splitlines()
    last_words = printable("".join(lines[-1:]))
    if process.returncode:
        raise RefusedError(f"{name} failed with status {process.returncode}: {last_words}")
    written = [path for path in folder.glob("scan*") if path.is_file()]
    if not written:
        raise RefusedError(f"{name} wrote no file: {last_words}")
    return sorted(written, key=lambda path: (len(path.name), path.name))
