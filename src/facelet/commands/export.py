"""`facelet export`."""

from facelet.api.export_options import ExportOptions
from facelet.api.exporting import export
from facelet.commands.options import parse


def main(arguments: list[str]) -> None:
    exported = export(**parse(arguments, ExportOptions))
    suite = "synthetic" if exported.synthetic else "lfw"
    print(f"{exported}\n\nWritten to {exported.folder}. Next: facelet evaluate model={exported.folder} suite={suite}")
