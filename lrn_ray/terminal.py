"""What a person sees: progress on standard error, tables on standard output."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table

if TYPE_CHECKING:
    from lrn_ray.metrics import Scores

# No markup or emoji codes, as messages quote users' text.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


@contextmanager
def progress(description: str, total: int, visible: bool = True) -> Iterator[Callable[[int], None]]:
    """A bar, and a function that sets how much is done."""
    columns = (
        TextColumn("{task.description:<12}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
    )
    with Progress(
        *columns,
        console=console,
        redirect_stdout=False,
        redirect_stderr=False,
        refresh_per_second=2,
        disable=not visible,
    ) as bars:
        task = bars.add_task(description, total=total)
        yield lambda done: bars.update(task, completed=done)


@contextmanager
def others_to_file(log: Path) -> Iterator[None]:
    """Send all output but `console`'s to a file. It moves the descriptors, as Ray also writes from C++."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with (
        log.open("ab") as file,
        os.fdopen(os.dup(1), "wb") as stdout,
        os.fdopen(os.dup(2), "w", encoding=console.encoding, errors="replace") as stderr,
    ):
        previous, console.file = console.file, stderr
        _point(file.fileno(), file.fileno())
        try:
            yield
        finally:
            _point(stdout.fileno(), stderr.fileno())
            console.file = previous


def _point(stdout: int, stderr: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)


def print_scores(scores: "Scores", title: str) -> None:
    caption = f"strict accuracy {scores['accuracy']:.2f}"
    if "calibration_error" in scores:
        caption += f", calibration error {scores['calibration_error']:.3f}"
    table = Table("", "P", "R", "F1", title=title, caption=caption, min_width=48)
    for name, row in scores.items():
        if isinstance(row, dict) and "f1" in row:
            table.add_row("total (macro)" if name == "total" else name, *(f"{value:.2f}" for value in row.values()))
    tables = [table]
    if "shots" in scores:
        tables.append(Table("seen in training", "correct", "predicted", "gold"))
        for shots, row in scores["shots"].items():
            tables[-1].add_row(shots, *map(str, row.values()))
    Console(markup=False, emoji=False).print(*tables)
