"""The exception for invalid user input, and the checks on settings that raise it."""

import contextlib
import math
from collections.abc import Collection, Iterator


class InputError(ValueError):
    """A file or a setting cannot be used. The message has one line for each cause."""


@contextlib.contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Prefix any `InputError` raised in the block with `source`, such as the path of the file being read."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def require_positive(settings: object, *names: str) -> None:
    """Raise `InputError` unless each attribute of `settings` in `names` is `None`, or finite and greater than 0."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be positive, not {value}")


def require_minimum(settings: object, minimum: float, *names: str) -> None:
    """Raise `InputError` unless each attribute of `settings` in `names` is `None` or at least `minimum`."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not value >= minimum:
            raise InputError(f"{name} must be at least {minimum}, not {value}")


def require_fraction(settings: object, *names: str, allow_zero: bool = False) -> None:
    """Raise `InputError` unless each attribute in `names` is `None` or in (0, 1), or in [0, 1) with `allow_zero`."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not (0 < value < 1 or (allow_zero and value == 0)):
            raise InputError(f"{name} must lie between 0 and 1, not {value}")


def require_choice(settings: object, name: str, choices: Collection[str]) -> None:
    """Raise `InputError` unless the attribute `name` of `settings` is one of `choices`."""
    value = getattr(settings, name)
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
