"""What an export finds out, as `export.json`, `calibration.npz` and the files' metadata store it."""

from typing import Any, NotRequired, TypedDict

from facelet.runtime.probe import Machine


class TarFigures(TypedDict):
    """On the held-out people, in percent. `loss_low` and `loss_high` are the 95% interval of `loss`."""

    far: float
    file: float
    loss: float
    loss_low: float
    loss_high: float
    float: float


class Figures(TypedDict, total=False):
    """How a file compares with the float model."""

    crops: int
    mean_cosine: float
    min_cosine: float
    tar: TarFigures
    layers: dict[str, float]
    """The cosine lost when each layer alone is int8, worst first."""


class StoredDecision(TypedDict, total=False):
    """The runtime's `Threshold` and `Crowding` as plain values. The crowding's network is stored once for all files."""

    thresholds: list[dict[str, Any]]
    crowding: dict[str, Any] | None


class FileFindings(Figures, StoredDecision, total=False):
    pass


class FileReport(FileFindings, total=False):
    bytes: int
    engine: str
    host_ms: float


class FacesRecord(TypedDict):
    images: int
    people: NotRequired[int]
    sha256: str
    trained_on: NotRequired[float]
    """The estimated share of held-out people who were trained on, under other names."""


class ParentRecord(TypedDict):
    name: str
    weights: str


class CalibrationRecord(TypedDict, total=False):
    """The data that the integer weights, the thresholds and the crowding came from."""

    crops: int
    blends: int
    sha256: str
    synthetic: bool
    finetune_steps: int
    held_out: FacesRecord | None
    thresholds_from: str | None
    cohort: FacesRecord | None
    parent: ParentRecord


class Refusal(TypedDict):
    name: str
    reason: str | None


class Galleries(TypedDict):
    opened: list[dict[str, Any]]
    """Each a `Predecessor`, as plain values."""
    refused: list[Refusal]


class Findings(TypedDict):
    """All that was learned from data, besides the integer weights."""

    calibration: CalibrationRecord
    crowding_net: NotRequired[dict[str, Any] | None]
    files: dict[str, FileFindings]
    """By variant: `float`, `int8.tflite` and `int8.onnx`."""
    galleries: NotRequired[Galleries]


class Facts(TypedDict, total=False):
    measured_now: bool
    """False if the figures are those of a stored calibration."""
    dead_channels: int
    not_int8: str
    """Why there is no int8 file."""


class ReportHead(TypedDict):
    format: int
    name: str
    synthetic: bool
    machine: Machine
    calibration: CalibrationRecord


class Report(ReportHead, Facts):
    """`export.json`."""

    galleries: Galleries
    files: dict[str, FileReport]
    """By file name."""
    beside: list[str]
    """What is derived from the int8 TFLite file."""
