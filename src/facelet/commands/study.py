"""`facelet study`."""

from facelet.api.studying import StudyOptions, study_of_texts
from facelet.commands.options import parse
from facelet.runtime.errors import require


def main(arguments: list[str]) -> None:
    study = study_of_texts(parse(arguments, StudyOptions))
    print(f"{study}\n\nThe report is {study.page}, with study.tex, study.csv and study.pdf beside it.")
    require(not study.failed, f"{len(study.failed)} of {len(study.cells)} cells failed, and the report leaves them out")
