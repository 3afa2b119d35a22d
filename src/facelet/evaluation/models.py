"""Whatever can be scored: our files, a checkpoint, a third party's file or a preset."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from facelet.evaluation.engine_pool import raw_on_all_cores
from facelet.evaluation.identity import ModelId
from facelet.evaluation.records import ModelFacts
from facelet.models.presets import PRESETS, is_preset
from facelet.models.stated import open_file
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import Floats, external_weights
from facelet.runtime.errors import FaceletError
from facelet.runtime.files import sha256
from facelet.runtime.images import Pixels
from facelet.runtime.lookup import locate, model_files
from facelet.runtime.metadata import Metadata, self_test_input
from facelet.runtime.signature import Preprocessing


@dataclass(frozen=True)
class Model:
    facts: ModelFacts
    engine: str
    raw: Callable[[Pixels], Floats]
    """From (N, 112, 112, 3) crops to (N, D) outputs."""
    timed_call: Callable[[], object]
    embedder: Embedder | None = None
    """If it is an ONNX or TFLite file."""

    @classmethod
    def of_file(cls, embedder: Embedder) -> "Model":
        raw = partial(raw_on_all_cores, embedder)
        return cls(file_facts(embedder), embedder.engine.name, raw, embedder.timed_call(), embedder)

    @property
    def metadata(self) -> Metadata | None:
        return self.embedder.metadata if self.embedder else None

    @property
    def label(self) -> str:
        return ModelId.of(self.facts).file_names()[0]


def file_facts(embedder: Embedder) -> ModelFacts:
    path = embedder.path
    own = embedder.metadata
    facts = ModelFacts(
        name=path.stem,
        precision="int8" if embedder.engine.is_integer() else "float",
        format=path.suffix[1:].lower(),
        sha256=embedder.sha256,
        bytes=sum(file.stat().st_size for file in (path, *external_weights(path))),
        size=embedder.size,
        channels=embedder.shape.channels,
        embedding=embedder.dimensions,
    )
    if own is None:
        assert embedder.preprocessing
        stated = {key: value for key, value in asdict(embedder.preprocessing).items() if value is not None}
        return replace(facts, preprocessing=stated)
    return replace(
        facts,
        name=own.name,
        precision=own.precision,
        weights=own.weights,
        parameters=own.parameters,
        macs=own.macs or None,
        synthetic=own.synthetic,
        training=own.source["training"],
        calibration=own.source["calibration"],
    )


def _checkpoint(source: Path, custom: str | None, threads: int) -> Model:
    import torch

    from facelet.models.backbones import code_hash
    from facelet.models.inference import as_tensor, raw_embeddings
    from facelet.models.weights import find_weights, load_trained

    trained = load_trained(source, custom=custom)
    facts = ModelFacts(
        name=trained.name,
        precision="float",
        format="pytorch",
        sha256=sha256(find_weights(source)),
        size=trained.shape.size,
        channels=trained.shape.channels,
        embedding=trained.config.embedding,
        weights=trained.fingerprint,
        parameters=trained.parameters,
        synthetic=bool(trained.training.get("synthetic")),
        training=trained.training,
        code=code_hash(trained.config.name) if trained.config.is_custom else None,
    )
    crop = as_tensor(self_test_input(trained.shape), trained.shape)
    usual_threads = torch.get_num_threads()

    @torch.no_grad()
    def timed_call() -> object:
        torch.set_num_threads(threads)
        return trained.backbone(crop)

    def raw(crops: Pixels) -> Floats:
        torch.set_num_threads(usual_threads)
        return raw_embeddings(trained.backbone, trained.shape, crops)

    return Model(facts, f"PyTorch {torch.__version__}", raw, timed_call)


def open_model(
    name: str,
    preprocessing: Preprocessing | None = None,
    *,
    custom: str | None = None,
    threads: int = 1,
    wanted: Callable[[Path], bool] = lambda _: True,
    files_only: bool = False,
) -> list[Model]:
    """A folder stands for its `wanted` exported files or, if it has none at all, for its weights."""
    if is_preset(name):
        model = Model.of_file(PRESETS[name].open(threads))
        return [replace(model, facts=replace(model.facts, name=name, preset=True))]
    try:
        path = locate(name)
    except FaceletError as error:
        raise FaceletError(f"model={error} or preset ({', '.join(PRESETS)})") from None
    if files := model_files(path):
        chosen = [file for file in files if file == path or wanted(file)]
        return [Model.of_file(open_file(file, preprocessing, threads)) for file in chosen]
    return [] if files_only else [_checkpoint(path, custom, threads)]
