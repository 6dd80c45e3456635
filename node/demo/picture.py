"""The before and after picture, from the files that reached the PACS."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from matplotlib.figure import Figure
from numpy.typing import NDArray

from recon_core.physics.fourier import to_image
from recon_core.types import ComplexArray

Images = NDArray[np.floating]


class Score(NamedTuple):
    """PSNR in dB against the fully sampled image, within the head, after a fit of the scale."""

    title: str
    psnr: float


def draw_comparison(
    full: ComplexArray, measured: ComplexArray, pacs: Path, file: Path
) -> list[Score]:
    truth = _root_sum_of_squares(full)
    head = truth > 0.1 * truth.max()
    stacks = {"Zero-filled": _root_sum_of_squares(measured)} | _series_in(pacs)
    scores, panels = [], {}
    for title, stack in stacks.items():
        scaled = stack * (stack[head] @ truth[head] / (stack[head] @ stack[head]))
        error = np.sqrt(np.mean((scaled - truth)[head] ** 2))
        scores.append(score := Score(title, float(20 * np.log10(truth.max() / error))))
        panels[f"{title}, {score.psnr:.1f} dB"] = scaled
    panels["Fully sampled"] = truth

    figure = Figure((3 * len(panels), 3.3), layout="constrained", facecolor="black")
    for axes, (title, stack) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(stack[len(stack) // 2], cmap="gray", vmin=0, vmax=np.percentile(truth, 99.5))
        axes.set_title(title, color="white")
        axes.set_axis_off()
    figure.savefig(file, dpi=130)
    return scores


def _root_sum_of_squares(kspace: ComplexArray) -> Images:
    return np.linalg.norm(to_image(kspace), axis=1)


def _series_in(pacs: Path) -> dict[str, Images]:
    """The conventional series, then the AI one."""
    files = map(pydicom.dcmread, pacs.glob("*/*.dcm"))
    series: dict[str, list[NDArray[np.uint16]]] = {}
    for file in sorted(files, key=lambda file: (-file.SeriesNumber, file.InstanceNumber)):
        title = "BiasRecon" if "AI_RECON" in file.ImageType else "SENSE"
        series.setdefault(title, []).append(file.pixel_array)
    return {title: np.array(frames, float) for title, frames in series.items()}
