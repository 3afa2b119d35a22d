"""The one exception that users are meant to read."""

import errno
import os


class FaceletError(ValueError):
    """Input that the user can put right. Commands print the message as one line and exit non-zero."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise FaceletError(message)


def first_line(error: BaseException) -> str:
    """A library's exception, shortened to fit inside one of our messages."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def debugging() -> bool:
    """With FACELET_DEBUG=1, commands show tracebacks, and tools' whole logs."""
    return os.environ.get("FACELET_DEBUG", "0") not in ("", "0")


def one_line(error: BaseException) -> str:
    """What a command prints of a failure that the user can put right."""
    if isinstance(error, MemoryError):
        return "out of memory: give a smaller input or batch, or allow more memory"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{error.filename or 'a file'} cannot be written ({error.strerror}). What was there before is kept"
    return str(error)


def check_format(found: object, supported: int, what: object) -> None:
    """Refuse a stored file that a later release wrote."""
    require(
        isinstance(found, int) and 1 <= found <= supported,
        f"{what} has format version {found!r}, and this facelet reads up to {supported}: upgrade facelet",
    )
