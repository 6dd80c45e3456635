"""The hash that ties a run's rows to the chain of events."""

import hashlib
import json

from node.audit.columns import Table, storable
from node.audit.tables import Run

# Listed, so that a column added later leaves older fingerprints valid.
_RUN = "number started_at finished_at software settings notes has_outlier"
_RECONSTRUCTION = (
    "series_index label method model_name model_sha256 provenance noise_level delta_shift gamma "
    "held_out_error outliers adaptation timings sampling file file_sha256 pixels_sha256"
)


def run_fingerprint(run: Run) -> str:
    rows = [_values(run, _RUN), *(_values(row, _RECONSTRUCTION) for row in run.reconstructions)]
    return hashlib.sha256(json.dumps(rows, sort_keys=True, default=str).encode()).hexdigest()


def _values(row: Table, names: str) -> list[object]:
    values = (getattr(row, name) for name in names.split())
    return [storable(value) if isinstance(value, str) else value for value in values]
