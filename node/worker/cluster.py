"""The Dask cluster that solves the batches, if there is one."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import recon_core
from node.errors import NodeError
from node.settings.sections import Cluster
from recon_core.types import Options, Provenance

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_S = 5
_LOOK_S = 1

log = logging.getLogger(__name__)


class ClusterAwayError(NodeError):
    """The cluster cannot take work just now, through no fault of the scan."""


class WorkersLostError(ClusterAwayError):
    """The workers went away in mid-scan, perhaps because this scan is too large for them."""


@contextmanager
def executor_for(cluster: Cluster | None, options: Options) -> Iterator[Executor | None]:
    """An executor for one scan. Without a cluster None, which lets the core use its own threads."""
    if cluster is None:
        yield None
        return
    name = f"the cluster at {cluster.address}"
    with _connect(cluster, name) as client:
        executor = _WatchedExecutor(client, _fit_workers(client, options, name))
        try:
            yield executor
        except Exception as error:
            from distributed import KilledWorker

            if isinstance(error, CancelledError | KilledWorker) or not executor.is_reachable():
                raise WorkersLostError(
                    f"{name} or its workers went away in mid-scan; check their --memory-limit"
                ) from None
            raise
        finally:
            executor.finished.set()


def _connect(cluster: Cluster, name: str) -> "Client":
    try:
        from distributed import Client, Security
    except ImportError:
        raise ClusterAwayError("a cluster needs `pip install '.[cluster]'` in the clone") from None
    security = None
    if cluster.address.startswith("tls:"):
        security = Security(
            require_encryption=True,
            tls_ca_file=str(cluster.ca),
            tls_client_cert=str(cluster.certificate),
            tls_client_key=str(cluster.key),
        )
    try:
        return Client(cluster.address, security=security, timeout=_CONNECT_S, set_as_default=False)
    except OSError as error:
        cause = type(error.__cause__ or error).__name__
        raise ClusterAwayError(f"{name} cannot be reached: {cause}") from None


def _fit_workers(client: "Client", options: Options, name: str) -> list[str]:
    """Has every worker load the model. Only those with the node's own weights get work."""
    ours = recon_core.warm_up(options).model_sha256
    try:
        answers = client.run(recon_core.warm_up, options, on_error="return")
    except OSError:
        raise ClusterAwayError(f"{name} went away") from None
    refused = {
        address: "has other weights" if isinstance(answer, Provenance) else f"failed: {answer}"
        for address, answer in answers.items()
        if not (isinstance(answer, Provenance) and answer.model_sha256 == ours)
    }
    why = "; ".join(f"{address} {reason}" for address, reason in sorted(refused.items()))
    if len(refused) == len(answers):
        raise ClusterAwayError(f"{name} has no usable worker" + (why and f": {why}"))
    if refused:
        log.warning("cluster workers refused: %s", why)
    return [address for address in answers if address not in refused]


class _WatchedExecutor(Executor):
    """Dask would wait for lost workers without end. This cancels their batches instead."""

    def __init__(self, client: "Client", workers: list[str]) -> None:
        self.finished = threading.Event()
        self._client, self._workers = client, workers
        self._executor = client.get_executor(pure=False, workers=workers)
        self._futures: WeakSet[Future[Any]] = WeakSet()
        self._turn = threading.Lock()
        threading.Thread(target=self._watch, daemon=True).start()

    def submit(self, task: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future = self._executor.submit(task, *arguments, **keywords)
        with self._turn:
            self._futures.add(future)
        return future

    def is_reachable(self) -> bool:
        with suppress(Exception):
            return self._client.status == "running" and bool(self._client.nthreads(self._workers))
        return False

    def _watch(self) -> None:
        while not self.finished.wait(_LOOK_S):
            if not self.is_reachable():
                with self._turn:
                    for future in self._futures:
                        future.cancel()
