"""Models: those in use, how each was trained, and which scans it made."""

from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session
from starlette.responses import Response

from node.console.visit import Visit
from node.records.tables import Reconstruction, Run
from node.settings.file import Settings
from node.text import TextTable, as_text
from recon_core.prior.catalog import ModelFile, describe_model, model_path
from recon_core.types import SetupError

_TRAINING = {
    "stage": "Stage",
    "slices": "Training slices",
    "anatomies": "Anatomies",
    "steps": "Steps",
    "parameters": "Parameters",
    "validation_psnr": "Validation PSNR",
    "data_sha256": "Hash of the data",
    "start_sha256": "Started from",
}


@dataclass
class ModelUse:
    """`file` is None for a model that made images here and is no longer configured."""

    name: str
    sha256: str
    file: ModelFile | None = None
    methods: list[str] = field(default_factory=list)
    runs: int = 0
    first_at: datetime | None = None
    last_at: datetime | None = None

    @property
    def training(self) -> TextTable:
        facts = self.file.training if self.file else {}
        known = {name: _plain(value) for name, value in facts.items() if value is not None}
        rows = [(title, known.pop(name)) for name, title in _TRAINING.items() if name in known]
        rest = "; ".join(f"{name} {as_text(value)}" for name, value in known.items())
        return TextTable("How it was trained", [*rows, ("Other settings", rest)] if rest else rows)


def show(visit: Visit) -> Response:
    entries, problems = _in_use(visit.settings)
    with visit.database.read() as session:
        _add_use(session, entries)
    return visit.page(
        "models.html",
        in_use=[entry for entry in entries.values() if entry.file],
        former=[entry for entry in entries.values() if not entry.file],
        problems=problems,
        method=visit.settings.reconstruction.method,
    )


def _in_use(settings: Settings) -> tuple[dict[str, ModelUse], list[str]]:
    entries: dict[str, ModelUse] = {}
    problems = []
    methods = [settings.reconstruction.method, *(rule.method for rule in settings.rules)]
    for method in dict.fromkeys(filter(None, methods)):
        try:
            if path := model_path(settings.reconstruction.options(method)):
                file = describe_model(path)
                entry = entries.setdefault(file.sha256, ModelUse(file.name, file.sha256, file))
                entry.methods.append(method)
        except SetupError as error:
            problems.append(str(error))
    return entries, problems


def _add_use(session: Session, entries: dict[str, ModelUse]) -> None:
    sha256, run = Reconstruction.model_sha256, Reconstruction.run_id
    use = select(sha256, func.count(run.distinct()), func.min(run), func.max(run))
    for digest, runs, first, last in session.execute(use.where(sha256 > "").group_by(sha256)).all():
        name = select(Reconstruction.model_name).where(sha256 == digest, run == last).limit(1)
        entry = entries.setdefault(str(digest), ModelUse(session.scalar(name) or "", str(digest)))
        entry.runs = runs
        entry.first_at, entry.last_at = (session.get_one(Run, n).finished_at for n in (first, last))


def _plain(value: object) -> object:
    if isinstance(value, str) and len(value) == 64:
        return f"{value[:12]}…"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return f"{value:,}" if type(value) is int else value
