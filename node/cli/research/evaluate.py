"""`biasrecon evaluate`."""

import re
from collections.abc import Iterator
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer
from rich.progress import Progress

from node.cli.research import Device, Seed, read_files
from node.cli.terminal import progress_bar
from node.errors import NodeError
from recon_core.types import METHODS, InputError, Method

if TYPE_CHECKING:
    from recon_core.evaluation.cases import Case
    from recon_core.evaluation.lpips import Lpips

MethodChoice = StrEnum("MethodChoice", {name: name for name in METHODS})  # type: ignore[misc]
USUAL = ("zero-filled", "sense", "tv", "l1-wavelet", "modl", "dds", "biasrecon-paper", "biasrecon")
MIN_SIDE = 32


class Domains(StrEnum):
    folder = "folder"
    prefix = "prefix"


def evaluate(
    data: Annotated[
        list[Path], typer.Argument(help="Fully sampled MRD, fastMRI or npz files, or folders.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the report and its cache.")
    ],
    method: Annotated[
        list[MethodChoice] | None,
        typer.Option(help="May be repeated. By default all but convdecoder."),
    ] = None,
    mask: Annotated[
        list[str] | None,
        typer.Option(help="Such as gaussian4; may be repeated. By default the paper's six."),
    ] = None,
    noise: Annotated[
        list[float] | None,
        typer.Option(help="Noise to add, as a share of bright tissue; may be repeated."),
    ] = None,
    brief: Annotated[
        list[MethodChoice] | None,
        typer.Option(help="Run this method once a slice, at the first mask."),
    ] = None,
    ablation: Annotated[bool, typer.Option(help="Also run without FPC and RPA.")] = True,
    model: Annotated[
        list[Path] | None, typer.Option(help="For the methods that take its kind; may be repeated.")
    ] = None,
    slices: Annotated[int, typer.Option(min=1, help="How many of each series, evenly spread.")] = 3,
    domains: Annotated[
        Domains, typer.Option(help="A file's domain is its folder, or its name's first word.")
    ] = Domains.folder,
    whole_image: Annotated[
        bool, typer.Option("--whole-image", help="Score as fastMRI does, not inside the object.")
    ] = False,
    lpips: Annotated[bool, typer.Option(help="LPIPS downloads VGG-16 once, 550 MB.")] = True,
    vgg: Annotated[Path | None, typer.Option(help="A local copy of VGG-16, for LPIPS.")] = None,
    redo: Annotated[
        list[MethodChoice] | None, typer.Option(help="Ignore this method's cached results.")
    ] = None,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Compare reconstruction methods on fully sampled data. The same command resumes a run."""
    from recon_core.extras import require_research

    require_research("skimage", "sklearn", "huggingface_hub", "torchmetrics")
    from recon_core.evaluation import report
    from recon_core.evaluation.cache import Cache
    from recon_core.evaluation.cases import PAPER_MASKS
    from recon_core.evaluation.study import Design, Study
    from recon_core.evaluation.tables import tables

    design = Design(
        methods=_names(method) or cast(list[Method], USUAL),
        masks=mask or PAPER_MASKS,
        noises=noise or [0.0],
        brief=_names(brief),
        ablate=ablation,
        models=model or [],
        redo=_names(redo),
        whole_image=whole_image,
        seed=seed,
        device=device,
    )
    study = Study(design, Cache(output / "cache"))
    with progress_bar() as progress:
        study.lpips = _lpips(vgg, device, progress) if lpips else None
        read = partial(_cases, count=slices, domains=domains, output=output)
        bar = progress.add_task("")
        for case in read_files(data, read, progress):
            progress.reset(bar, description=case.name)
            try:
                study.add(case, partial(progress.track, task_id=bar))
            except InputError as error:
                raise NodeError(f"{case.name}: {error}") from error
    if not study.rows:
        raise NodeError("found no fully sampled slice")
    report.write_csv(study, output / "results.csv")
    report.write_html(study, output / "report.html")
    for table in tables(study):
        print(table.markdown())
    print(f"Wrote {output / 'report.html'} and {output / 'results.csv'}")


def _names(chosen: list[MethodChoice] | None) -> list[Method]:
    return [cast(Method, str(name)) for name in chosen or ()]


def _lpips(vgg: Path | None, device: str | None, progress: Progress) -> "Lpips | None":
    from recon_core.evaluation.lpips import Lpips, download_vgg
    from recon_core.runtime.device import choose_device

    try:
        path = vgg or download_vgg()
    except OSError as error:
        progress.print(f"LPIPS is left out: {error}; --vgg takes a local copy")
        return None
    return Lpips(path, choose_device(device))


def _cases(path: Path, count: int, domains: Domains, output: Path) -> Iterator["Case"]:
    from adapters.images.kspace import read_full_series
    from adapters.scan import RefusedError
    from recon_core.evaluation.cases import Case

    if path.resolve().parent == (output / "cache").resolve():
        return
    folder = path.absolute().parent.name
    domain = folder if domains == Domains.folder else re.split(r"[\W_]", path.stem)[0]
    for series in read_full_series(path):
        kspace, noise = series.measurements.kspace, series.measurements.noise
        if min(kspace.shape[2:]) < MIN_SIDE:
            raise RefusedError(f"its matrix is smaller than {MIN_SIDE} × {MIN_SIDE}")
        filled = [index for index in range(kspace.shape[0]) if kspace[index].any()]
        taken = min(count, len(filled))
        for index in (filled[(2 * n + 1) * len(filled) // (2 * taken)] for n in range(taken)):
            parts = (
                f"{folder}/{path.name}",
                series.label,
                f"slice {index}" if kspace.shape[0] > 1 else "",
            )
            yield Case(", ".join(filter(None, parts)), domain, kspace[index].copy(), noise)
