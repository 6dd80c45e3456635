"""The status as Prometheus metrics."""

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from node.monitoring.status import Status

_NODE = {
    "healthy": "1 if nothing keeps the node from working",
    "disk_free_bytes": "Free space in the data folder",
    "disk_total_bytes": "Size of the data folder's disk",
    "needing_a_person": "Scans that are held, or that nobody has acknowledged",
    "oldest_queued_seconds": "How long the oldest queued scan has waited",
    "awaiting_worklist": "Scans that are ready to go, but for the answer of the worklist",
    "open_removals": "Series that a destination may still show under a former identity",
    "outliers_last_day": "Reconstructions of the last 24 hours in which a drift measure stood out",
}
_DESTINATION = {
    "pending": "Series that wait to be sent",
    "failing": "Pending series whose last try failed",
    "failing_seconds": "How long the tries have been failing",
    "held": "Series that wait for a person",
    "oldest_pending_seconds": "Age of the oldest pending series",
}


def to_metrics(status: Status) -> bytes:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, namespace="biasrecon", registry=registry)

    for name, meaning in _NODE.items():
        gauge(name, meaning).set(getattr(status, name))
    scans = gauge("scans", "Scans in each state", "state")
    for state, count in status.scans.items():
        scans.labels(state).set(count)
    for name, meaning in _DESTINATION.items():
        queues = gauge(f"destination_{name}", meaning, "destination")
        for destination, queue in status.destinations.items():
            queues.labels(destination).set(getattr(queue, name))
    return generate_latest(registry)
