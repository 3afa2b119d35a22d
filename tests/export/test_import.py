"""Other people's networks: from ONNX files of every shape and habit, and from live modules."""

import json
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn
from torch.nn import functional as F

from facelet.api import FaceletError, evaluate, export, train, validate
from facelet.data.datasets import drawn_faces
from facelet.export.trace import trace
from facelet.models.importers import import_onnx
from facelet.models.inference import raw_embeddings
from facelet.models.weights import load_trained
from facelet.runtime import Embedder, Preprocessing
from facelet.runtime.embedder import unit
from facelet.runtime.shapes import InputShape, fit
from helpers import QUICK, drawn, real

STATED = {"mean": [100, 110, 120], "std": [50, 60, 70], "bgr": True}
FEW = {"data": "synthetic", "crops": 64}


class Theirs(nn.Module):
    """The tiny model, behind a preprocessing of its own, and with whatever habits a test asks for."""

    def __init__(self, run, *, planar=True, middle=lambda x: x, outputs=lambda y: y):
        super().__init__()
        self.network, self.planar, self.middle, self.outputs = load_trained(run).backbone, planar, middle, outputs
        self.eval()

    def forward(self, x):
        x = x.float() if self.planar else x.float().permute(0, 3, 1, 2)
        x = (x * torch.tensor(STATED["std"]).view(3, 1, 1) + torch.tensor(STATED["mean"]).view(3, 1, 1)).flip(1)
        y = self.network[1:](self.middle(self.network[0](x)))
        return self.outputs(y.reshape(int(y.shape[0]), -1))  # a fixed batch is written into the graph


def saved(network, shape=(1, 3, 56, 56), dtype=torch.float32, path="theirs.onnx", **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (torch.zeros(shape, dtype=dtype),), path, dynamo=False, input_names=["x"], **options)
    return Path(path)


def opened(path, **stated):
    return Embedder(path, preprocessing=Preprocessing((100, 110, 120), (50, 60, 70), True, **stated))


def truth(run, crops):
    return unit(raw_embeddings(load_trained(run).backbone, 56, crops))


def as_fp16(path):
    onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=False), path)


def with_external_weights(path):
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="theirs.data", size_threshold=256)


FORMS = {
    "plain": ({}, (1, 3, 56, 56), None),
    "NHWC": ({"planar": False}, (1, 56, 56, 3), None),
    "batch of 2": ({}, (2, 3, 56, 56), None),
    "fp16": ({}, (1, 3, 56, 56), as_fp16),
    "external weights": ({}, (1, 3, 56, 56), with_external_weights),
    "normalised": ({"outputs": F.normalize}, (1, 3, 56, 56), None),
    "a score first": ({"outputs": lambda y: (y.norm(dim=1, keepdim=True), y)}, (1, 3, 56, 56), None),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_runs_imports_and_traces(trained_run, form):
    habits, shape, change = FORMS[form]
    path = saved(Theirs(trained_run, **habits), shape)
    if change:
        change(path)
    crops, file = drawn(5), opened(path)
    imported = import_onnx(file)
    graph = trace(imported.backbone, 56)
    pixels = torch.from_numpy(fit(crops, 56)).permute(0, 3, 1, 2).double()
    for found in (file.embed(crops), unit(raw_embeddings(imported.backbone, 56, crops)), unit(graph.run(pixels))):
        assert (found * truth(trained_run, crops)).sum(1).min() > 0.999


def test_an_onnx_file_becomes_an_ordinary_export(trained_run, facelet):
    saved(Theirs(trained_run, planar=False, outputs=F.normalize), (2, 56, 56, 3))
    assert "preprocessing (mean, std, bgr) must be stated" in facelet.fails("export", "checkpoint=theirs.onnx")
    stated = ["mean=100,110,120", "std=50,60,70", "bgr=true"]
    assert "give data=" in facelet.fails("export", "checkpoint=theirs.onnx", *stated)
    facelet("export", "checkpoint=theirs.onnx", *stated, "data=synthetic", "crops=64", "onnx_batch=3")
    for path in Path("exports/theirs").glob("theirs.*"):
        embedder = Embedder(path)
        assert (embedder.embed(drawn(4)) * truth(trained_run, drawn(4))).sum(1).mean() > 0.99
        assert embedder.metadata.thresholds and embedder.engine.batch == (3 if path.suffix == ".onnx" else 1)


def test_a_live_module_exports_and_is_left_as_it_was(trained_run):
    module = Theirs(trained_run, outputs=lambda y: {"quality": y.norm(dim=1), "features": y}).train()
    exported = export(module, size=56, name="live", **STATED, **FEW)
    assert module.training and set(exported.files) == {"float.tflite", "float.onnx", "int8.tflite", "int8.onnx"}
    assert (Embedder(exported).embed(drawn(4)) * truth(trained_run, drawn(4))).sum(1).mean() > 0.99
    with pytest.raises(FaceletError, match="state what the module takes"):
        export(module, size=56, **FEW)


@pytest.mark.parametrize("source", ["module", "importable", "not importable"])
def test_what_cannot_be_int8_is_a_float_file_with_advice(trained_run, source):
    module = Theirs(trained_run, middle=(lambda x: x + F.softplus(x) / 50) if "not" in source else F.gelu)
    exported = export(module if source == "module" else saved(module), size=56, name="net", data="synthetic", **STATED)
    assert list(exported.files) == ["float.onnx"] and "teacher.path=exports/net" in str(exported)
    embedder = Embedder(exported)
    expected = opened(saved(module, path="again.onnx")).embed(drawn(3))
    assert (embedder.embed(drawn(3)) * expected).sum(1).min() > 0.9999 and embedder.metadata.thresholds


def test_an_onnx_file_is_fine_tuned_and_then_exports(trained_run, facelet):
    saved(Theirs(trained_run), training=torch.onnx.TrainingMode.PRESERVE, do_constant_folding=False)
    keys = ["init=theirs.onnx", "mean=100,110,120", "std=50,60,70", "bgr=true", "steps=8", "out=run", "name=tuned"]
    assert "TAR before" in facelet("train", *QUICK[5:], "data.synthetic=60", *keys)
    Path("theirs.onnx").unlink()
    cosines = (truth("run", drawn(8)) * truth(trained_run, drawn(8))).sum(1)
    assert 0.95 < cosines.min() < 0.999999
    assert export("run", crops=64).files["int8.tflite"].cosine > 0.99


class Pooled(nn.Module):
    """The mean of each cell of a 4x2 grid, so that the answer can be worked out from the crop."""

    def forward(self, x):
        x = x.float()
        return F.avg_pool2d(x, (x.shape[2] // 4, x.shape[3] // 2)).flatten(1).repeat(1, 2)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((1, 3, 112, 96), torch.float32), ((2, 3, 160, 160), torch.uint8), ((1, 1, 64, 64), torch.float16)],
)
def test_any_input_is_fed_from_the_aligned_crop(shape, dtype):
    class Fixed(Pooled):
        def forward(self, x):
            return F.avg_pool2d(x.float(), (shape[2] // 4, shape[3] // 2)).flatten(1).repeat(1, 2)

    embedder, crops = Embedder(saved(Fixed(), shape, dtype), preprocessing=Preprocessing()), drawn(3)
    seen = crops[:, :, 8:104] if shape[3] == 96 else crops
    seen = seen @ [[0.299], [0.587], [0.114]] if shape[1] == 1 else seen
    cells = seen.reshape(3, 4, 28, 2, -1, shape[1]).mean((2, 4)).transpose(0, 3, 1, 2).reshape(3, -1)
    np.testing.assert_allclose(embedder.raw(crops), np.tile(cells, 2), atol=1)
    (result,) = validate("theirs.onnx", mean=0, seconds=0.01)
    assert next(iter(result.targets.values())).agreement.identical


def test_integer_input_refuses_a_preprocessing_that_flattens_it():
    path = saved(nn.Sequential(Pooled()), (1, 3, 112, 112), torch.uint8)
    with pytest.raises(FaceletError, match="takes uint8, and this mean and std leave it 2 levels"):
        Embedder(path, preprocessing=Preprocessing((127.5,), (127.5,)))


def test_symbolic_sizes_take_the_stated_one(facelet):
    network = nn.Sequential(nn.Conv2d(3, 16, 3), nn.AdaptiveAvgPool2d(1))
    saved(network, dynamic_axes={"x": {0: "n", 2: "h", 3: "w"}})
    assert opened("theirs.onnx").shape == InputShape(112, 112) and opened("theirs.onnx", size="64x48").size == "64x48"
    assert json.loads(facelet("inspect", "theirs.onnx", "--json"))["embedding"] == 16


def test_the_embedding_is_found_among_the_outputs_or_asked_for(trained_run, facelet):
    keys = {"suite": "synthetic", "seconds": 0, **STATED}
    saved(Theirs(trained_run, outputs=lambda y: (y[:, :1], y)), output_names=["score", "features"])
    found = evaluate("theirs.onnx", **keys)[0].suites["synthetic"].figures
    source = evaluate(trained_run, suite="synthetic", seconds=0)[0].suites["synthetic"].figures
    assert found.accuracy == pytest.approx(source.accuracy, abs=0.1)
    saved(Theirs(trained_run, outputs=lambda y: (y.abs(), y)), output_names=["a", "b"])
    with pytest.raises(FaceletError, match=r"several outputs .* output=NAME, from a \(32 values\), b"):
        evaluate("theirs.onnx", **keys)
    assert "give output=NAME" in facelet("inspect", "theirs.onnx")
    first, second = (evaluate("theirs.onnx", output=name, **keys)[0] for name in "ab")
    assert first.path != second.path and first.suites["synthetic"].headline < second.suites["synthetic"].headline
    saved(Theirs(trained_run, outputs=lambda y: y[:, :1]))
    with pytest.raises(FaceletError, match="no output looks like an embedding"):
        evaluate("theirs.onnx", **keys)


@pytest.mark.parametrize("shape", [{"size": "112x96", "channels": 1}, {"size": 40}])
def test_other_inputs_go_from_training_to_the_runtime(shape):
    backbone = {"name": "faceletnet", "width": 0.25, "depth": 0.25, "embedding": 32}
    run = train(backbone=backbone, data={"synthetic": 60}, batch=32, steps=100, trainer={"checks": 1}, **shape)
    exported = export(run, crops=64)
    in_files = evaluate(exported.files["float.tflite"], suite="synthetic", seconds=0)[0].suites["synthetic"]
    assert in_files.figures.accuracy > 75
    embedder, crops = Embedder(exported), drawn_faces(range(3)).take(np.arange(3))
    assert embedder.shape == InputShape.of(**shape)
    assert (embedder.embed(fit(crops, embedder.shape).squeeze()) == embedder.embed(crops)).all()


def test_training_tells_first_of_all_that_cannot_be_int8(capsys):
    train(backbone={"name": "timm", "model": "convnext_atto"}, size=32, data={"synthetic": 4}, batch=4, steps=1)
    first = capsys.readouterr().err.splitlines()[0]
    assert "cannot be int8" in first and "native_layer_norm" in first and "gelu" in first


@pytest.mark.parametrize("name", ["mobilefacenet_foamliu", "mobilefacenet_insightface"])
def test_a_real_mobilefacenet_is_one_fast_part(name):
    """`facelet bench quantizers` has the figures at full effort."""
    real("FACELET_MODELS", f"{name}.onnx")
    pytest.importorskip("tflite_micro")
    from facelet.data.datasets import open_faces
    from facelet.export.files import WEIGHT_LIMITS, write_file
    from facelet.export.fold import fold_for_int8
    from facelet.export.pipeline import describe
    from facelet.export.quantize import quantize
    from facelet.models.presets import PRESETS

    faces, original = open_faces(str(real("FACELET_DATA", "celeba/dev.zip"))), PRESETS[name].open()
    crops, trained = faces.take(np.random.default_rng(0).permutation(len(faces))[:96]), import_onnx(original)
    quantized = quantize(fold_for_int8(trace(trained.backbone, 112)), crops[:64], {"tflite": WEIGHT_LIMITS["tflite"]})
    path = Path("model.int8.tflite")
    path.write_bytes(write_file("tflite", quantized.graph, quantized.formats["tflite"], describe(trained, 1, {})))
    assert (Embedder(path).embed(crops[64:]) * original.embed(crops[64:])).sum(1).mean() > 0.99
    assert Embedder(path).engine.delegation()["parts"] == 1
    (on_npu,) = validate(path, target="ethos-u")[0].targets.values()
    assert on_npu.delegation.left == []
    (in_micro,) = validate(path, target="tflite-micro", out="micro")[0].targets.values()
    assert in_micro.agreement.mean_cosine > 0.99


def test_a_constant_that_is_reshaped_keeps_its_batch_of_one():
    """As a position encoding does."""
    graph = """
        <ir_version: 8, opset_import: ["": 13]>
        net (float[1, 3, 32, 32] x) => (float[1, 3072] y)
        <float[3] code = {1, 200, 30}, int64[4] shape = {1, 3, 1, 1}, int64[2] flat = {1, 3072}>
        {
            position = Reshape(code, shape)
            placed = Add(x, position)
            y = Reshape(placed, flat)
        }
    """
    onnx.save(onnx.parser.parse_model(graph), "placed.onnx")
    trained = import_onnx(Embedder("placed.onnx", preprocessing=Preprocessing((0.0,), (1.0,))))
    assert trained.backbone(torch.zeros(2, 3, 32, 32))[:, ::1024].tolist() == [[1, 200, 30]] * 2
