"""`key=value` arguments for the commands that need no config groups."""

import ast
import inspect
import itertools
import os
import re
import textwrap
from typing import TypeVar, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from facelet.data.settings import explain
from facelet.runtime.errors import FaceletError, require

Options = TypeVar("Options")


def describe(schema: type) -> str:
    """Help text from a dataclass: its docstring, then each field with its default and its own docstring."""
    classes = (ast.parse(inspect.getsource(each)).body[0] for each in reversed(schema.__mro__[:-1]))
    body = [node for each in classes for node in cast(ast.ClassDef, each).body if not isinstance(node, ast.FunctionDef)]
    defaults = OmegaConf.to_container(OmegaConf.structured(schema))
    lines = [inspect.getdoc(schema) or "", ""]
    for node, following in itertools.pairwise([*body, None]):
        if isinstance(node, ast.AnnAssign):
            name = ast.unparse(node.target)
            default = cast(dict[str, object], defaults)[name]
            shown = ",".join(map(str, default)) if isinstance(default, list) else "" if default is None else default
            lines.append(f"  {name}={shown}".replace("???", " (required)"))
            if isinstance(following, ast.Expr) and following.lineno == (node.end_lineno or 0) + 1:
                lines += textwrap.wrap(
                    " ".join(ast.literal_eval(following.value).split()),
                    100,
                    initial_indent=" " * 6,
                    subsequent_indent=" " * 6,
                )
    return "\n".join(lines)


def _is_path(text: str) -> bool:
    """With or without a suite's `@split`."""
    return any(os.path.exists(os.path.expanduser(each)) for each in (text, text.rpartition("@")[0]))


def _items(text: str) -> list[str]:
    """Commas part a list, and brackets may enclose it, except where they are in the name of a file that exists."""
    enclosed = text.startswith("[") and text.endswith("]") and not _is_path(text)
    pieces, items = (text[1:-1] if enclosed else text).split(","), []
    while pieces:
        count = next((count for count in range(len(pieces), 1, -1) if _is_path(",".join(pieces[:count]).strip())), 1)
        items.append(",".join(pieces[:count]).strip())
        del pieces[:count]
    return list(filter(None, items))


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
            OmegaConf.update(config, key, _items(text) if is_list else None if text == "null" else text, merge=False)
        return cast(Options, OmegaConf.to_object(config))
    except OmegaConfBaseException as error:
        raise FaceletError(explain(error)) from None
