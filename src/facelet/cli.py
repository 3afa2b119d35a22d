"""The `facelet` command."""

import importlib
import io
import sys

from facelet import __version__
from facelet.runtime.errors import FaceletError, debugging, one_line

COMMANDS = {
    "download": "Fetch LFW",
    "inspect": "Describe a dataset or an exported model",
    "prepare": "Turn photos into a pack of aligned crops",
    "train": "Train a backbone, or resume a run",
    "export": "Write float and int8 TFLite and ONNX files",
    "evaluate": "Score a model on a suite, with its latency",
    "validate": "Run an exported file on a target device",
    "table": "Turn result files into tables",
    "study": "Train, export and evaluate a grid, into one table",
    "enrol": "Add a person to a gallery",
    "identify": "Name the faces in photos",
    "verify": "Say whether two photos show one person",
    "gallery": "List, remove, export or import people",
    "watch": "Follow and name faces in a video or camera",
    "serve": "Identify, verify and enrol over HTTP",
    "bench": "Time facelet beside plain baselines",
}


def usage() -> str:
    rows = "".join(f"\n  {name:<10}{job}" for name, job in COMMANDS.items())
    return f"facelet {__version__}: compact face embedders\n\nUsage: facelet COMMAND [--help]\n{rows}"


def run(command: str, arguments: list[str] | None = None) -> None:
    """Run one command. What the user can put right ends as one line on standard error, and exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name must not stop a command in an ASCII terminal
    try:
        if command not in COMMANDS:
            raise FaceletError(f"{command} is not a command; choose from {', '.join(COMMANDS)}")
        importlib.import_module(f"facelet.commands.{command}").main(sys.argv[1:] if arguments is None else arguments)
    except (ModuleNotFoundError, FaceletError, OSError, MemoryError, KeyboardInterrupt) as error:
        if debugging():
            raise
        if isinstance(error, KeyboardInterrupt):
            print(f"stopped: {str(error) or 'files that were there before are kept'}", file=sys.stderr)
            sys.exit(130)
        if isinstance(error, ModuleNotFoundError):
            extra = "serve" if command == "serve" else "train"
            advice = f'in the facelet folder, run pip install ".[{extra}]"'
            sys.exit(f"error: facelet {command} needs {error.name}: {advice}")
        sys.exit(f"error: {one_line(error)}")


def main() -> None:
    match sys.argv[1:]:
        case [] | ["-h" | "--help"]:
            print(usage())
        case ["--version"]:
            print(__version__)
        case [command, *arguments]:
            run(command, arguments)
