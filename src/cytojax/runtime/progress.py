"""Progress bars on standard error. They are drawn only in a terminal or a notebook."""

from collections.abc import Callable, Iterable, Sequence
from typing import Self

from rich import progress
from rich.console import Console

from cytojax.errors import InputError


def track_progress[T](items: Sequence[T], description: str) -> Iterable[T]:
    """Yield `items` under a transient progress bar labelled `description`."""
    console = Console(stderr=True)
    return progress.track(items, description, console=console, transient=True, disable=not _is_interactive(console))


def map_collecting_errors[T](function: Callable[[int], T], count: int, description: str) -> list[T]:
    """Return `function(index)` for `count` indices under a progress bar, reporting all invalid inputs at once.

    Raises:
        InputError: With one line for each index at which `function` raised it.
    """
    results = []
    messages = []
    for index in track_progress(range(count), description):
        try:
            results.append(function(index))
        except InputError as error:
            messages.append(str(error))
    if messages:
        raise InputError("\n".join(messages))
    return results


class ProgressBar:
    """A context manager that shows a transient bar. Its messages are printed even where no bar is drawn."""

    def __init__(self, description: str, total: int) -> None:
        console = Console(stderr=True, soft_wrap=True)
        self._progress = progress.Progress(console=console, transient=True, disable=not _is_interactive(console))
        self._task = self._progress.add_task(description, total=total)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._progress.stop()

    def set_completed(self, completed: int) -> None:
        """Set the number of completed units, out of `total`."""
        self._progress.update(self._task, completed=completed)

    def print_message(self, message: str) -> None:
        """Print `message` above the bar."""
        self._progress.console.print(message, markup=False, highlight=False)


def _is_interactive(console: Console) -> bool:
    return console.is_terminal or console.is_jupyter
