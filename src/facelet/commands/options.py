"""`key=value` arguments for the commands that need no config groups."""

import ast
import dataclasses
import inspect
import itertools
import textwrap
from collections.abc import Sequence
from typing import Any, cast

from omegaconf import OmegaConf

from facelet.api.keys import structured
from facelet.runtime.errors import require


def _documented_fields(schema: type) -> dict[str, str]:
    """Each field's own docstring, in the order of the source, from the base classes down."""
    found = {}
    for each in filter(dataclasses.is_dataclass, reversed(schema.__mro__)):
        body = cast(ast.ClassDef, ast.parse(inspect.getsource(each)).body[0]).body
        for node, following in itertools.pairwise([*body, None]):
            if isinstance(node, ast.AnnAssign):
                text = ast.literal_eval(following.value) if isinstance(following, ast.Expr) else ""
                found[ast.unparse(node.target)] = " ".join(text.split())
    return found


def describe(schemas: Sequence[type]) -> str:
    """Help from dataclasses: each one's docstring, then its fields with their defaults. A key is explained once."""
    lines, explained = [], set()
    for schema in schemas:
        defaults = cast(dict[str, Any], OmegaConf.to_container(structured(schema)))
        lines += [inspect.getdoc(schema) or "", ""]
        for name, text in _documented_fields(schema).items():
            if name in defaults:
                default = defaults[name]
                shown = ",".join(map(str, default)) if isinstance(default, list) else default
                lines.append(f"  {name}={'' if shown is None else shown}")
                if name not in explained:
                    lines += textwrap.wrap(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
                explained.add(name)
        lines.append("")
    return "\n".join(lines).rstrip()


def parse(arguments: list[str], *schemas: type) -> dict[str, Any]:
    """The texts by key, for `facelet.api`. With `--help`, the schemas are described instead."""
    if {"-h", "--help"} & set(arguments):
        print(describe(schemas))
        raise SystemExit
    for argument in arguments:
        require("=" in argument, f"{argument} is not of the form key=value (see --help)")
    return dict(argument.split("=", 1) for argument in arguments)
