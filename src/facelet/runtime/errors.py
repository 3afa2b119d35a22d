"""The one exception that users are meant to read."""


class FaceletError(ValueError):
    """Input that the user can put right. Commands print the message as one line and exit non-zero."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise FaceletError(message)


def first_line(error: BaseException) -> str:
    """A library's exception, shortened to fit inside one of our messages."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def check_format(found: object, supported: int, what: object) -> None:
    """Refuse a stored file that a later release wrote."""
    require(
        isinstance(found, int) and 1 <= found <= supported,
        f"{what} has format version {found!r}, and this facelet reads up to {supported}: upgrade facelet",
    )
