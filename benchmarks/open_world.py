"""The open-world test: train on one anatomy, test on the others, with and without FPC and RPA.

One slice of each anatomy is scanned through simulated coils. That of the training anatomy is of a
subject that training holds out.
"""

import argparse
from pathlib import Path

from adapters.images.corpus import MANIFEST, read_corpus
from node.cli.research.train import train
from node.cli.terminal import progress_bar
from recon_core.evaluation import report
from recon_core.evaluation.cache import Cache
from recon_core.evaluation.cases import Case
from recon_core.evaluation.simulated import SimulatedScanner, held_out_slices
from recon_core.evaluation.study import ADAPTIVE, Design, Study
from recon_core.evaluation.tables import ablation, tables

SIDE, NOISE = 128, 0.015


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, help="for models and report")
    parser.add_argument("--anatomy", default="prostate", help="the one to train on")
    parser.add_argument("--others", nargs="+", default=["brain", "cardiac", "knee", "spine"])
    parser.add_argument("--steps", type=int, default=200, help="of each training stage")
    parser.add_argument("--redo", action="store_true", help="ignore the default's cached images")
    arguments = parser.parse_args()
    corpus, output, known = arguments.corpus, arguments.output, arguments.anatomy.lower()

    slices = list(read_corpus(corpus / MANIFEST))
    if absent := {known, *arguments.others} - {item.anatomy for item in slices}:
        parser.error(f"the corpus has no anatomy '{min(absent)}'")
    train([corpus], output, anatomy=[known], steps=arguments.steps)

    chosen = held_out_slices([item for item in slices if item.anatomy == known], 1)
    for anatomy in sorted({*arguments.others} - {known}):
        group = [item for item in slices if item.anatomy == anatomy]
        own = [item for item in group if item.subject == group[0].subject]
        chosen.append(own[len(own) // 2])

    design = Design(
        methods=["zero-filled", *ADAPTIVE],
        masks=["gaussian4"],
        models=[output / "score.safetensors", output / "sampler.safetensors"],
        redo=["biasrecon"] * arguments.redo,
    )
    study = Study(design, Cache(output / "cache"))
    with progress_bar() as progress:
        for seed, item in enumerate(progress.track(chosen, description="slices")):
            scanner = SimulatedScanner.of(item, SIDE, NOISE, seed)
            study.add(Case(item.subject, item.anatomy, scanner.scan(scanner.magnitude)))
    report.write_csv(study, output / "results.csv")
    report.write_html(study, output / "report.html")

    print(next(tables(study)).markdown())
    for method in ADAPTIVE:
        rows = [row for row in study.rows if row.condition.method == method and row.domain != known]
        print(ablation(f"{method}, on the anatomies other than {known}", rows).markdown())


if __name__ == "__main__":
    main()
