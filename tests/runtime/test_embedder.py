import json

import numpy as np
import onnx
import pytest

from facelet.runtime import Embedder, FaceletError, Preprocessing
from facelet.runtime.files import atomic, write_atomic
from helpers import drawn

FILES = ["tiny.float.tflite", "tiny.int8.tflite", "tiny.float.onnx", "tiny.int8.onnx"]


@pytest.mark.parametrize("name", FILES)
def test_rows_are_unit_and_do_not_depend_on_the_batch(exported, name):
    embedder, crops = Embedder(exported / name, threads=2), drawn(7)
    rows = embedder.embed(crops)
    assert rows.dtype == np.float32 and rows.shape == (7, 32)
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(np.concatenate([embedder.embed([crop]) for crop in crops]), rows, atol=1e-6)
    assert embedder.embed([]).shape == (0, 32)


def test_a_112_crop_is_shrunk_by_area(exported):
    embedder, crops = Embedder(exported / FILES[0]), drawn(2)
    small = np.floor(crops.reshape(2, 56, 2, 56, 2, 3).mean((2, 4)) + 0.5).astype(np.uint8)
    np.testing.assert_array_equal(embedder.raw(crops), embedder.raw(small))


@pytest.mark.parametrize(
    ("crops", "said"),
    [
        (np.zeros((1, 56, 56, 3)), "uint8"),
        (np.zeros((1, 3, 56, 56), "u1"), "shape"),
        (np.zeros((56, 56, 3), "u1"), "shape"),
        (np.zeros((1, 64, 64, 3), "u1"), "shape"),
    ],
)
def test_wrong_pixels_are_refused(exported, crops, said):
    with pytest.raises(FaceletError, match=said):
        Embedder(exported / FILES[1]).embed(crops)


def changed(exported, tmp_path, change):
    model = onnx.load(exported / "tiny.float.onnx")
    change(model)
    onnx.save(model, tmp_path / "changed.onnx")
    return tmp_path / "changed.onnx"


def test_swapped_channels_fail_the_self_test(exported, tmp_path):
    def swap(model):
        first = model.graph.initializer[0]
        first.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(first)[:, ::-1].copy(), first.name))

    with pytest.raises(FaceletError, match="self-test"):
        Embedder(changed(exported, tmp_path, swap))


def test_a_later_format_is_refused(exported, tmp_path):
    def bump(model):
        model.metadata_props[0].value = json.dumps(json.loads(model.metadata_props[0].value) | {"format": 2})

    with pytest.raises(FaceletError, match="upgrade facelet"):
        Embedder(changed(exported, tmp_path, bump))


def test_a_foreign_file_needs_its_preprocessing(exported, tmp_path):
    path, crops = changed(exported, tmp_path, lambda model: model.ClearField("metadata_props")), drawn(2) // 4
    with pytest.raises(FaceletError, match="preprocessing"):
        Embedder(path)
    crops = crops[:, ::2, ::2]
    stated = Embedder(path, preprocessing=Preprocessing((-1, -2, -3), (0.5,), bgr=True)).raw(crops)
    by_hand = Embedder(exported / "tiny.float.onnx").raw((crops[..., ::-1] + np.array([1, 2, 3], "u1")) * 2)
    np.testing.assert_allclose(stated, by_hand, atol=1e-5)


@pytest.mark.parametrize("name", FILES[1:3])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cut_file_gives_one_line(exported, tmp_path, name, kept):
    content = (exported / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(FaceletError, match=r"^[^\n]*cannot be loaded[^\n]*$"):
        Embedder(tmp_path / name)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    write_atomic(tmp_path / "file", "old")
    with pytest.raises(RuntimeError), atomic(tmp_path / "file") as partial:
        partial.write_text("half")
        raise RuntimeError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
