"""Handle the exceptions and log records of the libraries that decode image files."""

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar

from cytojax.errors import InputError

_MAX_CAUSE_LENGTH = 200
_DECODER_LOGGER_NAMES = ("czifile", "liffile", "tifffile")
_logs_suppressed = ContextVar("decoder_logs_suppressed", default=False)


@contextlib.contextmanager
def convert_decoder_errors() -> Iterator[None]:
    """Re-raise any exception of a decoder, except `MemoryError`, as an `InputError` of one line."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error.__context__ or error).split()) or type(error).__name__
        raise InputError(f"the file cannot be read as an image ({cause[:_MAX_CAUSE_LENGTH]})") from error


@contextlib.contextmanager
def suppress_decoder_logs() -> Iterator[None]:
    """Drop the decoders' log records below `ERROR`, such as warnings about vendor tags, in the current context only."""
    token = _logs_suppressed.set(True)
    try:
        yield
    finally:
        _logs_suppressed.reset(token)


def _should_emit_record(record: logging.LogRecord) -> bool:
    """Return whether `record` passes the filter, as every record does outside `suppress_decoder_logs`."""
    return record.levelno >= logging.ERROR or not _logs_suppressed.get()


for _logger_name in _DECODER_LOGGER_NAMES:
    logging.getLogger(_logger_name).addFilter(_should_emit_record)
