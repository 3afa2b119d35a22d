"""`facelet table`."""

from facelet.api.tabulating import TableOptions, table
from facelet.commands.options import parse


def main(arguments: list[str]) -> None:
    report = table(**parse(arguments, TableOptions))
    print(f"{report}\n\nThe full report is {report.page}.")
