"""The tables of a study. Each figure is a mean over slices."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from recon_core.evaluation.study import Row, Study

SWITCHES = {
    (False, False): "neither",
    (True, False): "FPC",
    (False, True): "RPA",
    (True, True): "both",
}
ABSENT = "–"


@dataclass(frozen=True)
class Table:
    """`groups` name runs of columns, after the first. `best` holds (row, column) to stress."""

    title: str
    header: list[str]
    rows: list[list[str]]
    groups: Sequence[str] = ()
    best: frozenset[tuple[int, int]] = frozenset()

    @property
    def span(self) -> int:
        return (len(self.header) - 1) // max(len(self.groups), 1)

    def markdown(self) -> str:
        """With the columns of each group in one cell."""
        title, lines = self.title, [self.header, *self.rows]
        if self.groups:
            title += f" ({' / '.join(self.header[1 : 1 + self.span])})"
            starts = range(1, len(self.header), self.span)
            joined = [
                [r[0], *(" / ".join(r[n : n + self.span]) for n in starts)] for r in self.rows
            ]
            lines = [[self.header[0], *self.groups], *joined]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        body = ("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
        return "\n".join([title, "", *body, ""])


def tables(study: Study) -> Iterator[Table]:
    design = study.design
    mask, noise = design.masks[0], design.noises[0]
    complete = [row for row in study.rows if row.condition.fpc and row.condition.rpa]
    at_mask = [row for row in complete if row.condition.mask == mask]
    at_noise = [row for row in complete if row.condition.noise == noise]
    at_both = [row for row in at_mask if row.condition.noise == noise]
    yield _by(f"Methods by domain, at {mask}", at_both, lambda row: row.domain, total=True)
    if len(design.masks) > 1:
        yield _by("Methods by mask", at_noise, lambda row: row.condition.mask)
    if len(design.noises) > 1:
        yield _by(f"Methods by added noise, at {mask}", at_mask, lambda r: r.condition.noise, True)
    for method in design.ablated:
        rows = [
            row
            for row in study.rows
            if (row.condition.method, row.condition.mask) == (method, mask)
        ]
        yield ablation(f"FPC and RPA in {method}, at {mask}", rows)


def ablation(title: str, rows: Sequence[Row]) -> Table:
    """For the rows of one method. The last two columns say what each part adds to the other."""
    variants = {
        on: [r for r in rows if (r.condition.fpc, r.condition.rpa) == on] for on in SWITCHES
    }

    def gains(better: tuple[bool, bool], worse: tuple[bool, bool]) -> list[float]:
        return [a.psnr - b.psnr for a, b in zip(variants[better], variants[worse], strict=True)]

    lines = []
    for on, name in SWITCHES.items():
        over_neither, to_both = gains(on, (False, False)), gains((True, True), on)
        changes = (fmean(over_neither), fmean(to_both), min(to_both))
        lines.append([name, *_cells(variants[on]), *(f"{change:+.2f}" for change in changes)])
    header = ["Switched on", *_metrics(rows), "dB over neither", "both adds, mean", "worst slice"]
    return Table(title, header, lines)


def _by(
    title: str, rows: Sequence[Row], group_of: Callable[[Row], Hashable], total: bool = False
) -> Table:
    groups = {str(key): {key} for key in map(group_of, rows)}
    if total and len(groups) > 1:
        groups["all together"] = set(map(group_of, rows))
    lines = []
    for method in dict.fromkeys(row.condition.method for row in rows):
        own, line = [row for row in rows if row.condition.method == method], [str(method)]
        for keys in groups.values():
            chosen = [row for row in own if group_of(row) in keys]
            # A mean over fewer conditions than the other methods had would mislead.
            is_whole = set(map(group_of, chosen)) == keys
            line += _cells(chosen) if is_whole else [ABSENT] * 3
        lines.append(line)
    header = ["Method", *_metrics(rows) * len(groups)]
    return Table(title, header, lines, list(groups), frozenset(_best(lines)))


def _metrics(rows: Sequence[Row]) -> list[str]:
    return ["PSNR", "SSIM", "LPIPS-VGG (not available)" if rows[0].lpips is None else "LPIPS-VGG"]


def _cells(rows: Sequence[Row]) -> list[str]:
    distances = [row.lpips for row in rows if row.lpips is not None]
    return [
        f"{fmean(row.psnr for row in rows):.2f}",
        f"{fmean(row.ssim for row in rows):.3f}",
        f"{fmean(distances):.3f}" if distances else ABSENT,
    ]


def _best(lines: list[list[str]]) -> Iterator[tuple[int, int]]:
    for column in range(1, len(lines[0])):
        values = {n: float(line[column]) for n, line in enumerate(lines) if line[column] != ABSENT}
        best = (max if column % 3 else min)(values.values(), default=None)
        yield from ((n, column) for n, value in values.items() if value == best)
