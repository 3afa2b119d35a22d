"""`facelet validate`."""

from facelet.api.validating import ValidateOptions, validate
from facelet.commands.options import parse
from facelet.device.targets import TARGETS


def main(arguments: list[str]) -> None:
    validation = validate(**parse(arguments, ValidateOptions, *TARGETS.values()))
    print(f"{validation}\n\nResults are in {validation.folder}.")
    if validation.command:
        print(f"To distil that network from the zoo, on photos that need no labels:\n  {validation.command}")
