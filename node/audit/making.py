"""How a series was made, in sentences for a reader who is no physicist."""

from collections.abc import Iterator

from adapters.dicom.images import SeriesFacts
from node.audit.pictures import method_title
from node.records.outliers import MEASURES
from node.records.tables import Reconstruction
from recon_core.types import AI_METHODS


def making_of(rows: list[Reconstruction]) -> Iterator[str]:
    """`rows` are what each method made of one series."""
    fraction = rows[0].sampling["fraction"]
    if fraction < 0.995:
        yield f"The scanner measured {fraction:.0%} of the data for a full image."
    else:
        yield "The scanner measured all of the data for a full image."
    for row in rows:
        method = method_title(row.method)
        if row.method in AI_METHODS:
            yield " ".join([_ai_method(row, method), *_calibration(row)])
        else:
            yield f"The conventional image was made by {method}, which uses no trained model."
    yield from oddities(rows)


def finishing_of(facts: SeriesFacts) -> str:
    """What was done to the images after their reconstruction. Empty if nothing was."""
    return f"Afterwards: {'; '.join(facts.steps)}." if facts.steps else ""


def oddities(rows: list[Reconstruction]) -> Iterator[str]:
    """What stands out in these rows of one run."""
    if odd := dict.fromkeys(MEASURES[name].title for row in rows for name in row.outliers):
        yield f"In its {' and '.join(odd)}, it is unlike earlier scans of this protocol."
    if rows and (dead := rows[0].run.settings.get("dead_channels")):
        yield f"The coil gave no signal from {', '.join(dead)}."


def _ai_method(row: Reconstruction, method: str) -> str:
    if not row.model_sha256:
        return f"The AI image was made by {method}, a network fitted to this scan alone."
    return (
        f"The AI image was made by {method}. It joins the measured data with what the model "
        f"“{row.model_name}” ({row.model_sha256[:12]}) has learned from other images."
    )


def _calibration(row: Reconstruction) -> Iterator[str]:
    fit = row.adaptation
    fitted = {
        "the balance of coarse and fine detail (δ)": (fit["fpc_stop"], fit["delta_kept"]),
        "the weight of the data against the model (γ)": (fit["rpa_stop"], fit["gamma_kept"]),
    }
    for what, (updates, is_kept) in fitted.items():
        if updates and is_kept is False:
            yield f"Tuning {what} to this scan did not help, so the usual value was used."
        elif updates:
            yield f"It tuned {what} to this scan."
    if row.held_out_error is not None:
        yield (
            "As a check, it predicted measured data that had been set aside, with an error of "
            f"{row.held_out_error:.0%}, noise included."
        )
