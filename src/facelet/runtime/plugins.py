"""Import what a user names. A name that comes from a file is never passed here."""

import inspect
import pkgutil
from typing import Any

from facelet.runtime.errors import FaceletError, first_line


def import_path(target: str) -> str:
    """`module:name`, from that or from Hydra's `module.name`."""
    return target if ":" in target else ":".join(target.rsplit(".", 1))


def imported(target: str, key: str) -> Any:
    """`key` is the setting that named it."""
    try:
        return pkgutil.resolve_name(import_path(target))
    except (ImportError, AttributeError, ValueError) as error:
        reason = f"{first_line(error)}. Is its folder in PYTHONPATH?"
        raise FaceletError(f"{key}={target} cannot be imported: {reason}") from None


def built(target: str, key: str, *arguments: Any, **settings: Any) -> Any:
    """What the callable gives for facelet's `arguments` and the user's own `settings`."""
    build = imported(target, key)
    try:
        inspect.signature(build).bind(*arguments, **settings)
    except TypeError as error:
        raise FaceletError(f"{key}={target} does not take these settings: {error}") from None
    return build(*arguments, **settings)
