"""What `biasrecon check` tries. A check returns what it found, or raises what to change."""

import os
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import recon_core
from adapters.pacs.peer import PeerError
from node.audit.database import Database
from node.delivery import probes
from node.errors import NewDatabaseError, NodeError
from node.intake.settings import Watch
from node.lock import problems_of_running_node
from node.settings.endpoint import Endpoint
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
        yield "watch folder", partial(_watch, settings.watch)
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
    if problems_of_running_node(settings.data_dir) is not None:
        return f"{address}; the node is running"
    family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
    try:
        socket.create_server((endpoint.host, endpoint.port), family=family).close()
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise NodeError(f"cannot open {address} ({cause}): choose another host or port") from error
    return f"{address} is free"


def _watch(watch: Watch) -> str:
    _require_folder(watch.path, os.W_OK if watch.delete else os.R_OK, "watch.path")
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
        verb = "write to" if access == os.W_OK else "read"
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
