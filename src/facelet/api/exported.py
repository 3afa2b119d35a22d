"""What `export` returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from facelet.api.shown import Shown
from facelet.evaluation.formats import Table, number
from facelet.export.crowding import MIN_COHORT
from facelet.export.records import Report


@dataclass(frozen=True)
class HeldOutTar:
    """In percent. `loss_low` and `loss_high` are the 95% interval of `loss`."""

    far: float
    file: float
    loss: float
    loss_low: float
    loss_high: float
    float: float


@dataclass(frozen=True)
class ExportedFile:
    path: Path
    bytes: int
    host_ms: float
    cosine: float | None
    """The mean, to the float model."""
    tar: HeldOutTar | None
    layers: dict[str, float] = field(repr=False)
    """With `layers=True`: the cosine lost when each layer alone is int8, worst first."""

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(repr=False)
class Export(Shown):
    folder: Path
    name: str
    files: dict[str, ExportedFile]
    """By kind, such as `int8.tflite`."""
    notes: list[str]
    synthetic: bool = False
    """Made with drawn faces, so of no use on real ones."""

    @classmethod
    def of(cls, folder: Path, report: Report) -> Self:
        """From the content of `export.json`."""
        files = {}
        for name, file in report["files"].items():
            tar = HeldOutTar(**file["tar"]) if "tar" in file else None
            kind = ".".join(name.split(".")[-2:])
            facts = (file["bytes"], file["host_ms"], file.get("mean_cosine"), tar, file.get("layers", {}))
            files[kind] = ExportedFile(folder / name, *facts)
        notes = _speed_notes(files) + _threshold_notes(report) + _gallery_notes(report) + _notes(folder, report)
        return cls(folder, report["name"], files, notes, report["synthetic"])

    def tables(self) -> list[Table]:
        rows = [
            {
                "File": file.path.name,
                "KB": number(file.bytes / 1000, 0),
                "Cosine to float": number(file.cosine, 4),
                "Held-out TAR": f"{tar.file:.1f} (float {tar.float:.1f}) at FAR {tar.far:.0e}"
                if (tar := file.tar)
                else "",
                "ms here": number(file.host_ms, 2),
            }
            for file in self.files.values()
        ]
        return [Table.of("", rows, "\n".join(self.notes))]


def _speed_notes(files: dict[str, ExportedFile]) -> list[str]:
    return [
        f"{file.path.name} is slower than float on this CPU. facelet validate times it on your device."
        for kind, file in files.items()
        if file.host_ms > files.get(kind.replace("int8", "float"), file).host_ms
    ]


def _threshold_notes(report: Report) -> list[str]:
    calibration = report["calibration"]
    files = report["files"].values()
    if not any(file["thresholds"] for file in files):
        return ["The files carry no thresholds, for lack of held-out people: give dev=PATH."]
    held_out = calibration.get("held_out")
    people = f"{held_out['people'] if held_out else 'no'} held-out people"
    notes = [f"Thresholds come from {people}."]
    if calibration.get("thresholds_from") == "parent":
        notes = [f"Thresholds come from those of {calibration['parent']['name']}, and {people}."]
    elif calibration.get("thresholds_from") == "unlabelled photos":
        notes = [f"Thresholds come from unlabelled photos, taken as strangers, and {people}."]
    if held_out and (share := held_out.get("trained_on")):
        notes.append(f"About {share:.0%} of them look like people who were trained on, which flatters the TAR above.")
    if not any(file.get("crowding") for file in files):
        notes.append(f"One threshold serves all faces. For crowding, give cohort=PATH with {MIN_COHORT} or more.")
    return notes


def _gallery_notes(report: Report) -> list[str]:
    notes = []
    for each in report["galleries"]["opened"]:
        figures = f"TAR {each['tar']:.1f} at FAR {each['far']:.0e}, where it had {each['tar_before']:.1f}"
        notes.append(f"Galleries made with {each['name']} open with these files: {figures}.")
    for refusal in report["galleries"]["refused"]:
        notes.append(f"Galleries made with {refusal['name']} do not open with these files, as {refusal['reason']}.")
    return notes


def _notes(folder: Path, report: Report) -> list[str]:
    notes = []
    if reason := report.get("not_int8"):
        notes.append(f"There is no int8 or TFLite file, because {reason}.")
        distil = f"facelet train backbone=faceletnet head=none teacher.path={folder} data.path=PHOTOS"
        notes.append(f"For those, distil this model into a network that exports: {distil}")
    if not report["measured_now"]:
        notes.append("The int8 figures and thresholds are the stored ones: no data was read.")
    if report["synthetic"]:
        notes.append("Made with synthetic faces, and marked so: these files are of no use on real ones.")
    return notes
