"""What the commands with plain flags share."""

import json
from collections.abc import Callable
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Level = Annotated[
    int | None, typer.Option(min=0, help="How many folders up from a photo its person is. 0: nobody is named.")
]


def new_app() -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def runner(app: typer.Typer, name: str) -> Callable[[list[str]], None]:
    def run(arguments: list[str]) -> None:
        try:
            app(arguments, prog_name=f"facelet {name}")
        except SystemExit as stop:
            if stop.code == 130:  # Typer's answer to Ctrl-C, which says nothing
                raise KeyboardInterrupt from None
            raise

    return run


def show(facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts), flush=True)
        return
    width = max(map(len, facts))
    for name, value in facts.items():
        lines = [plain(item) for item in (value if isinstance(value, list) else [value])] or ["none"]
        print(f"{name.replace('_', ' '):<{width}}  " + ("\n" + " " * (width + 2)).join(lines), flush=True)


def plain(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(
            f"{key}: {json.dumps(item) if isinstance(item, dict) else plain(item)}" for key, item in value.items()
        )
    text = ", ".join(map(plain, value)) if isinstance(value, list | tuple) else str(value)
    return "".join(letter if letter.isprintable() else "?" for letter in text)  # a file name may hold escape codes
