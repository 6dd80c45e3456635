"""What `biasrecon check` tries. A check returns what it found, or raises what to change."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from pydicom.uid import MRImageStorage, generate_uid

import recon_core
from adapters.gradients import read_gradient_coil
from adapters.pacs import stow
from adapters.pacs.association import Association
from adapters.pacs.commitment import OnReport, Report, Requests
from adapters.pacs.peer import PeerError, RejectedError, UnreachableError
from adapters.pacs.worklist import find_orders
from node.errors import NewDatabaseError, NodeError
from node.intake.listing import Listing
from node.monitoring.alerts import Recipient
from node.peers import dicom_peer, report_listener, web_peer
from node.records.database import Database
from node.records.lock import problems_of_running_node
from node.settings.base import Endpoint, is_loopback
from node.settings.console import Console, Notification
from node.settings.delivery import Destination, Worklist
from node.settings.file import Settings
from node.settings.intake import Watch
from node.worker.cluster import executor_for
from recon_core.types import InputError, Method

Check = Callable[[], str]
FAULTS = (NodeError, OSError, InputError, PeerError)


def checks(settings: Settings) -> Iterator[tuple[str, Check]]:
    yield "disk", partial(_disk, settings)
    yield "database", partial(_database, settings)
    yield "listener", partial(_port, settings, settings.listener)
    if settings.monitoring:
        yield "monitoring", partial(_port, settings, settings.monitoring)
    if settings.console:
        yield "console", partial(_console, settings, settings.console)
    for number, notification in enumerate(settings.notifications, 1):
        yield f"alerts {number}", partial(_alerts, settings, notification)
    if settings.watch:
        yield "watch folder", partial(_watch, settings.watch, settings.data_dir)
    for file in dict.fromkeys(filter(None, (entry.gradient_file for entry in settings.scanners))):
        yield f"gradient file {file.name}", partial(_gradient_file, file)
    if settings.worklist:
        yield "worklist", partial(try_worklist, settings, settings.worklist)
    if not settings.destinations:
        yield "destinations", _no_destination
    for entry in settings.destinations:
        yield f"destination {entry.name}", partial(try_storage, settings, entry)
        if entry.commitment:
            yield f"commitment by {entry.name}", partial(try_commitment, settings, entry)
    if settings.cluster:
        yield "cluster", partial(_cluster, settings)
    methods = [settings.reconstruction.method, *(rule.method for rule in settings.rules)]
    for method in dict.fromkeys(filter(None, methods)):
        yield f"method {method}", partial(_method, settings, method)


def _disk(settings: Settings) -> str:
    folder = next(path for path in (settings.data_dir, *settings.data_dir.parents) if path.exists())
    _require_folder(folder, os.W_OK, "data_dir")
    free, minimum = shutil.disk_usage(folder).free / 1e9, settings.storage.min_free_gb
    if free < minimum:
        raise NodeError(
            f"{free:.1f} GB are free, below storage.min_free_gb = {minimum:g}: make room"
        )
    return f"{free:.1f} GB free for {settings.data_dir}"


def _database(settings: Settings) -> str:
    with closing(Database(settings)) as database:
        try:
            with database.write():
                return "takes writes"
        except NewDatabaseError:
            return "the node will set it up when it starts"


def _port(settings: Settings, endpoint: Endpoint) -> str:
    address = f"{endpoint.host}:{endpoint.port}"
    if (
        is_loopback(endpoint.host)
        and endpoint.allow
        and not any(n.is_loopback for n in endpoint.allow)
    ):
        raise NodeError(f'no peer in allow can reach {address}: set host = "0.0.0.0"')
    if problems_of_running_node(settings.data_dir) is not None:
        return f"{address}; the node is running"
    endpoint.listen().close()
    return f"{address} is free"


def _console(settings: Settings, console: Console) -> str:
    console.tls_context()
    return _port(settings, console)


def _alerts(settings: Settings, entry: Notification) -> str:
    return f"Apprise knows the url, as {Recipient(entry, settings).service}; nothing was sent"


def _watch(watch: Watch, data_dir: Path) -> str:
    _require_folder(watch.path, (os.R_OK | os.W_OK) if watch.delete else os.R_OK, "watch.path")
    listing = Listing(watch, data_dir)
    listing.read()
    closed = [error.filename for error in listing.errors]
    closed += [file.path for file in listing.files if not os.access(file.path, os.R_OK)]
    if closed:
        raise NodeError(f"this account cannot read {min(closed)}: change its permissions")
    for converter in watch.converters:
        if not shutil.which(converter.command[0]):
            raise NodeError(
                f"{converter.command[0]} is not installed: install it, or give its path"
            )
    return f"{watch.path} can be read"


def _gradient_file(file: Path) -> str:
    coil = read_gradient_coil(file)
    return f"{len(coil.harmonics)} terms, for a radius of {coil.radius_mm:g} mm"


def _require_folder(folder: Path, access: int, key: str) -> None:
    if not folder.is_dir():
        raise NodeError(f"{folder} is not a folder: create it, or correct {key}")
    if not os.access(folder, access | os.X_OK):
        verb = "write to" if access & os.W_OK else "read"
        raise NodeError(f"this account cannot {verb} {folder}: change its owner, or {key}")


def _no_destination() -> str:
    raise NodeError("there is none, so every scan would be held: add a [[destinations]] table")


def _cluster(settings: Settings) -> str:
    with executor_for(settings.cluster, settings.reconstruction.options()):
        return "has workers with the same model"


def _method(settings: Settings, method: Method) -> str:
    made = recon_core.warm_up(settings.reconstruction.options(method))
    model = f"model {made.model_name} ({made.model_sha256[:12]}), " if made.model_sha256 else ""
    return f"{model}device {made.device}, {made.precision}"


def try_storage(settings: Settings, entry: Destination) -> str:
    if entry.url:
        stow.probe(web_peer(entry))
        return f"{entry.url} answers STOW-RS"
    with Association(dicom_peer(settings, entry), MRImageStorage):
        return f"{entry.ae_title} at {entry.host}:{entry.port} takes MR images"


def try_worklist(settings: Settings, entry: Worklist) -> str:
    try:
        find_orders(dicom_peer(settings, entry), patient_id="BIASRECON-CHECK")
    except (UnreachableError, RejectedError):
        raise
    except PeerError as error:
        raise PeerError(f"{error}: check that it lets {settings.dicom.ae_title} query") from None
    return f"{entry.ae_title} at {entry.host}:{entry.port} answers queries"


def try_commitment(settings: Settings, entry: Destination) -> str:
    """Ask for an image that does not exist, and expect a report which says so."""
    own, transaction_uid = settings.dicom, generate_uid(None)
    reports: dict[str, Report] = {}

    def take(report: Report) -> None:
        reports[report.transaction_uid] = report

    with _listening(settings, take) as listening:
        patience = entry.timeout_s if listening else 0
        deadline = time.monotonic() + patience
        with Requests(dicom_peer(settings, entry), take) as requests:
            try:
                requests.ask(transaction_uid, [generate_uid(None)])
            except PeerError as error:
                raise PeerError(f"{error}: let {own.ae_title} ask for commitment") from None
            requests.linger(patience, lambda: transaction_uid in reports)
        while transaction_uid not in reports and time.monotonic() < deadline:
            time.sleep(0.05)
    if not listening:
        return "takes requests; the way back is only tried while the node is stopped"
    if transaction_uid not in reports:
        raise PeerError(
            f"no report came within {entry.timeout_s:g} s: register {own.ae_title} with port "
            f"{own.port} in the PACS, and check host and allow under [dicom]"
        )
    if reports[transaction_uid].kept:
        raise PeerError("it vouches for an image that it never got: set commitment = false")
    return "reports come back"


@contextmanager
def _listening(settings: Settings, take: OnReport) -> Iterator[bool]:
    """Listen for reports, unless the running node does."""
    if problems_of_running_node(settings.data_dir) is not None:
        yield False
    else:
        with closing(report_listener(settings, take)):
            yield True
