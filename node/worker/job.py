"""The worker process: for each job, raw data in and patient-free images on the disk."""

import hashlib
import logging
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from multiprocessing.connection import Connection
from pathlib import Path

import recon_core
from adapters.mrd.header import parse_header
from adapters.mrd.io.files import read_file_header
from adapters.scan import CheckedScan, Protocol, RefusedError, Scanner
from node.pipeline import (
    Finishing,
    Reconstructed,
    describe_file,
    open_scan,
    reconstruct_scan,
    warnings_of,
)
from node.records.masks import pack_mask
from node.records.states import State
from node.settings.delivery import Rule
from node.settings.file import Settings
from node.settings.scanners import entry_for, rule_of
from node.stage import describe_for_log
from node.startup import exit_with_node, loading_for_good, start_logging
from node.worker.cluster import executor_for
from node.worker.faults import outcome_of
from node.worker.messages import (
    Described,
    Done,
    Ended,
    Glance,
    Heartbeat,
    Job,
    Outcome,
    Postponed,
    Priority,
    SeriesRecord,
)
from recon_core.files import file_sha256

Tell = Callable[[Described | Heartbeat], None]
_CHANGED = (
    "its raw data has changed in the spool: restore the file and run `biasrecon scan retry`, "
    "or send the scan again"
)

log = logging.getLogger(__name__)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_node()
    start_logging()
    node = Connection(int(sys.argv[1]))
    turn = threading.Lock()

    def tell(message: object) -> None:
        with turn:
            node.send(message)

    try:
        settings: Settings = node.recv()
        try:
            with loading_for_good():
                recon_core.warm_up(settings.reconstruction.options())
        except recon_core.InputError as error:
            tell(Postponed(str(error)))
            return
        tell(Heartbeat())
        while True:
            tell(run_job(node.recv(), settings, tell))
    except (EOFError, ConnectionError):
        return


def run_job(job: Job | Glance, settings: Settings, tell: Tell) -> Outcome:
    if isinstance(job, Glance):
        return _priority(job.raw, settings)
    try:
        if file_sha256(job.raw) != job.raw_sha256:
            return Ended(State.FAILED, _CHANGED)
        if not (scan := _open(job, settings, tell)):
            return Ended(State.SKIPPED, "a rule skips it")
        return _reconstruct(job, scan, settings, tell)
    except Exception as error:
        outcome = outcome_of(error, settings.reconstruction.options())
        if isinstance(outcome, Ended) and outcome.state == State.FAILED:
            log.error("scan %s: %s", job.scan_id, describe_for_log(error))
        return outcome


def _priority(raw: Path, settings: Settings) -> Priority:
    try:
        header = parse_header(read_file_header(raw, settings.limits))
    except Exception:  # Its reconstruction will tell what is wrong.
        return Priority()
    return Priority(
        _rule(settings, header.scanner, header.protocol).urgent,
        header.protocol.measurement_id,
        tuple(filter(None, header.dependencies.values())),
    )


def open_raw(raw: Path, settings: Settings) -> CheckedScan:
    return open_scan(
        raw,
        scanners=settings.scanners,
        rules=settings.rules,
        limits=settings.limits,
        noise_dir=settings.data_dir / "noise",
        scratch_dir=settings.scratch_dir,
    )


def _open(job: Job, settings: Settings, tell: Tell) -> CheckedScan | None:
    """None if a rule skips the scan. It is opened even so, which keeps the noise that it holds."""
    try:
        scan = open_raw(job.raw, settings)
    except RefusedError:
        with suppress(RefusedError):  # A refused scan is still listed under its patient.
            tell(described := Described(*describe_file(job.raw, settings.limits)))
            if job.may_skip and _rule(settings, described.scanner, described.protocol).skip:
                return None
        raise
    tell(Described(scan.identity, scan.scanner, scan.protocol))
    return None if job.may_skip and _rule(settings, scan.scanner, scan.protocol).skip else scan


def _rule(settings: Settings, scanner: Scanner, protocol: Protocol) -> Rule:
    return rule_of(settings.scanners, settings.rules, scanner, protocol)


def _reconstruct(job: Job, scan: CheckedScan, settings: Settings, tell: Tell) -> Done:
    rule = _rule(settings, scan.scanner, scan.protocol)
    options = settings.reconstruction.options(job.method or rule.method, rule.denoising)
    finishing = Finishing(
        phase=rule.phase,
        estimate_shading=rule.estimate_shading,
        companion_in_doubt=True,
        series_name=settings.reconstruction.series_name,
    )
    notes, steps = list(scan.notes), {}
    conventional = settings.reconstruction.conventional
    content = hashlib.sha256(repr((scan.identity, scan.scanner, scan.protocol)).encode())

    def save(done: Reconstructed) -> SeriesRecord:
        record = _save(done, job.folder)
        content.update(repr((done.images.facts.frames, record.pixels_sha256)).encode())
        notes.extend(warnings_of(done.images))
        steps[done.images.name] = list(done.images.facts.steps)
        return record

    with executor_for(settings.cluster, options) as executor, ThreadPoolExecutor(1) as saver:
        series = reconstruct_scan(
            scan,
            options,
            companion=conventional,
            executor=executor,
            progress=lambda _: tell(Heartbeat()),
            finishing=finishing,
        )
        saving = [saver.submit(save, done) for done in series]
    records = tuple(future.result() for future in saving)
    entry = entry_for(settings.scanners, scan.scanner)
    used = asdict(options) | {
        "model": options.model and str(options.model),
        "conventional": conventional,
        "dead_channels": list(scan.dead_channels),
        "finishing": asdict(finishing),
        "stages": steps,
        "spokes": rule.spokes,
        "scanner": entry and entry.model_dump(mode="json"),
        "fft_sign": scan.fft_sign,
        "noise_source": scan.noise_source,
        "cluster": settings.cluster and settings.cluster.address,
    }
    return Done(
        records, used, tuple(notes), scan.has_orientation, scan.fft_sign, content.hexdigest()
    )


def _save(done: Reconstructed, folder: Path) -> SeriesRecord:
    file = done.images.save(folder)
    return SeriesRecord(
        index=done.images.facts.index,
        label=done.images.facts.label,
        adaptation=done.adaptation,
        provenance=done.provenance,
        timings=done.timings,
        sampling=pack_mask(done.mask),
        file=file.name,
        file_sha256=file_sha256(file),
        pixels_sha256=hashlib.sha256(done.images.pixels.tobytes()).hexdigest(),
    )


if __name__ == "__main__":
    main()
