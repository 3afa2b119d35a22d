"""`key=value` arguments for the commands that need no config groups."""

import ast
import dataclasses
import inspect
import itertools
import re
import textwrap
from typing import TypeVar, cast

from omegaconf import OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException

from facelet.runtime.errors import FaceletError, first_line, require

Options = TypeVar("Options")


def explain(error: Exception) -> str:
    key = getattr(error, "full_key", None)
    if isinstance(error, MissingMandatoryValue):
        return f"{key}= is needed"
    if isinstance(error, ConfigAttributeError | ConfigKeyError) and dataclasses.is_dataclass(error.object_type):
        known = ", ".join(field.name for field in dataclasses.fields(error.object_type))
        return f"{key} is not a setting; choose from {known}"
    return f"{key}: {first_line(error)}" if key else first_line(error)


def describe(schema: type) -> str:
    """Help text from a dataclass: its docstring, then each field with its default and its own docstring."""
    classes = (ast.parse(inspect.getsource(each)).body[0] for each in schema.__mro__[:-1])
    body = [node for each in classes for node in cast(ast.ClassDef, each).body if not isinstance(node, ast.FunctionDef)]
    defaults = OmegaConf.to_container(OmegaConf.structured(schema))
    lines = [inspect.getdoc(schema) or "", ""]
    for node, following in itertools.pairwise([*body, None]):
        if isinstance(node, ast.AnnAssign):
            name = ast.unparse(node.target)
            default = cast(dict[str, object], defaults)[name]
            shown = ",".join(map(str, default)) if isinstance(default, list) else "" if default is None else default
            lines.append(f"  {name}={shown}".replace("???", " (required)"))
            if isinstance(following, ast.Expr):
                lines += textwrap.wrap(
                    " ".join(ast.literal_eval(following.value).split()),
                    100,
                    initial_indent=" " * 6,
                    subsequent_indent=" " * 6,
                )
    return "\n".join(lines)


def parse(schema: type[Options], arguments: list[str]) -> Options:
    """Values are taken as typed, so a path needs no quoting. A list is `a,b` or `[a,b]`."""
    if {"-h", "--help"} & set(arguments):
        print(describe(schema))
        raise SystemExit
    config = OmegaConf.structured(schema)
    try:
        for argument in arguments:
            key, equals, text = argument.partition("=")
            require(equals, f"{argument} is not of the form key=value (see --help)")
            text = re.sub(r"(\\*)\$\{", lambda match: 2 * match[1] + r"\${", text)  # not an interpolation
            is_list = OmegaConf.is_list(OmegaConf.select(config, key))
            items = [item.strip() for item in text.removeprefix("[").removesuffix("]").split(",") if item.strip()]
            OmegaConf.update(config, key, items if is_list else None if text == "null" else text, merge=False)
        return cast(Options, OmegaConf.to_object(config))
    except OmegaConfBaseException as error:
        raise FaceletError(explain(error)) from None
