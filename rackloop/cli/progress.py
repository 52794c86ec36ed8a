"""A progress bar on stderr, drawn only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rackloop.cli.terminal import printable

_DESCRIPTION_WIDTH = 36


@contextmanager
def progress(
    description: str, total: float | None, *, in_bytes: bool = False
) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes how much of `total` is done so far. None: size unknown."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return

    import rich.progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.DownloadColumn() if in_bytes else bars.TaskProgressColumn(),
        bars.TimeRemainingColumn() if total else bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        if len(description) > _DESCRIPTION_WIDTH:
            description = "..." + description[-_DESCRIPTION_WIDTH:]
        task = bar.add_task(printable(description), total=total)
        yield lambda done: bar.update(task, completed=done)
