"""`facelet evaluate`."""

import dataclasses

from facelet.api.evaluating import EvaluateOptions, evaluate
from facelet.commands.options import parse
from facelet.evaluation.protocols import PROTOCOLS


def main(arguments: list[str]) -> None:
    with_settings = [protocol for protocol in PROTOCOLS.values() if dataclasses.is_dataclass(protocol)]
    results = evaluate(**parse(arguments, EvaluateOptions, *with_settings))
    print(f"{results}\n\nResults are in {results.folder}.")
