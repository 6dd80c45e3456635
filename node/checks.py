"""What `biasrecon check` tries. A check returns what it found, or raises what to change."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import recon_core
from adapters.pacs.peer import PeerError
from node.audit.database import Database
from node.delivery import probes
from node.errors import NewDatabaseError, NodeError
from node.intake.listing import list_files
from node.intake.settings import Watch
from node.lock import problems_of_running_node
from node.settings.endpoint import Endpoint, is_loopback
from node.settings.file import Settings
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
    if settings.watch:
        yield "watch folder", partial(_watch, settings.watch, settings.data_dir)
    if settings.worklist:
        yield "worklist", partial(probes.try_worklist, settings, settings.worklist)
    if not settings.destinations:
        yield "destinations", _no_destination
    for entry in settings.destinations:
        yield f"destination {entry.name}", partial(probes.try_storage, settings, entry)
        if entry.commitment:
            yield f"commitment by {entry.name}", partial(probes.try_commitment, settings, entry)
    if settings.cluster:
        yield "cluster", partial(_cluster, settings)
    methods = [settings.reconstruction.method, *(rule.method for rule in settings.rules)]
    for method in dict.fromkeys(filter(None, methods)):
        yield f"method {method}", partial(_method, settings, method)


def _disk(settings: Settings) -> str:
    folder = next(path for path in (settings.data_dir, *settings.data_dir.parents) if path.exists())
    _require_folder(folder, os.W_OK, "data_dir")
    free, least = shutil.disk_usage(folder).free / 1e9, settings.storage.min_free_gb
    if free < least:
        raise NodeError(f"{free:.1f} GB are free, below storage.min_free_gb = {least:g}: make room")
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


def _watch(watch: Watch, data_dir: Path) -> str:
    _require_folder(watch.path, os.R_OK | os.W_OK * watch.delete, "watch.path")
    files, errors = list_files(watch, data_dir)
    closed = [error.filename for error in errors]
    if closed := closed + [file.path for file in files if not os.access(file.path, os.R_OK)]:
        raise NodeError(f"this account cannot read {min(closed)}: change its permissions")
    for converter in watch.converters:
        if not shutil.which(converter.command[0]):
            raise NodeError(
                f"{converter.command[0]} is not installed: install it, or give its path"
            )
    return f"{watch.path} can be read"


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
