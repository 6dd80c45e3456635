"""Plain text for a terminal. No value is cut short, and none can move the cursor."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from node.text import TextTable, as_text, printable


def print_table(rows: Iterable[Sequence[object]], indent: int = 0) -> None:
    cells = [[printable(as_text(value)) for value in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (w - cell_len(cell)) for cell, w in zip(row, widths, strict=True))
        print(" " * indent + "  ".join(padded).rstrip())


def print_sections(sections: Iterable[TextTable]) -> None:
    for section in sections:
        print(printable(section.title))
        print_table([section.header, *section.rows] if section.header else section.rows, indent=2)
        print()


def progress_bar(quiet: bool = False, transient: bool = False) -> Progress:
    """On standard error. A transient one leaves nothing behind, and shows only on a terminal."""
    console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        speed_estimate_period=300,
        transient=transient,
        disable=transient and not console.is_terminal,
    )
