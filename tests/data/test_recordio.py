import json
import pickle
import shutil
import struct

import numpy as np
import pytest
from torch.utils.data import DataLoader

from facelet.data.bins import VerificationPack
from facelet.data.datasets import open_crops, open_faces
from facelet.data.recordio import RecordIO
from facelet.runtime import FaceletError
from helpers import MAGIC, drawn, encoded, record, write_recordio

CROPS, CLASSES = drawn(5), [0, 0, 2, 2, 7]
IMAGES = [encoded(crop) for crop in CROPS]
INDEX = {6: record((1, 3)), 7: record((3, 5)), 8: record((5, 6))}


def images(first, label=lambda number: number):
    return {
        first + i: record(label(number), image) for i, (number, image) in enumerate(zip(CLASSES, IMAGES, strict=True))
    }


LAYOUTS = {
    "A": images(1, lambda number: (number, 1)) | {0: record((6, 9))} | INDEX,
    "B": images(1) | {0: record((6, 9), ids=(0, 1))} | INDEX,
    "C": images(0),
    "D": images(0, lambda number: (number, 5, 5)),
    "E": images(1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("indexed", [True, False])
def test_every_layout_gives_the_same_images(tmp_path, layout, indexed):
    write_recordio(tmp_path / "wrapper", LAYOUTS[layout])
    if not indexed:
        (tmp_path / "wrapper/train.idx").unlink()
    pack = open_crops(tmp_path)
    assert isinstance(pack, RecordIO)
    assert [int(pack.people[label]) for label in pack.labels] == CLASSES
    np.testing.assert_array_equal(pack.take(np.arange(5)), CROPS)


def test_split_records_are_joined(tmp_path):
    payloads = [b"abcd" + MAGIC + MAGIC + b"efghijklm", MAGIC + bytes(20) + MAGIC, b"x" + MAGIC * 5]
    records = {
        i: record(i, payload, ids=(struct.unpack("<I", MAGIC)[0] * (i == 1), 0)) for i, payload in enumerate(payloads)
    }
    pack = RecordIO(write_recordio(tmp_path, records))
    assert [pack.read(row) for row in range(3)] == payloads
    assert pack.people == ["0", "1", "2"]


def test_a_zipped_pack_is_read(tmp_path):
    write_recordio(tmp_path / "faces/faces_webface_112x112", LAYOUTS["A"])
    assert len(open_faces(shutil.make_archive(tmp_path / "download", "zip", tmp_path / "faces"))) == 5


def test_workers_read_the_same_bytes(tmp_path):
    pack = RecordIO(write_recordio(tmp_path, LAYOUTS["A"]))
    rows = [np.array([row]) for row in range(5)]
    loader = DataLoader(rows, batch_size=None, num_workers=2, collate_fn=pack.take)
    np.testing.assert_array_equal(np.concatenate(list(loader)), CROPS)


def test_a_cut_pack_names_file_and_record(tmp_path, facelet):
    path = write_recordio(tmp_path, LAYOUTS["C"])
    offset = len(LAYOUTS["C"][0]) + len(LAYOUTS["C"][1])
    path.write_bytes(path.read_bytes()[: offset + 100])
    assert f"train.rec, record 2 at offset {offset}: the file ends inside" in facelet.fails("inspect", tmp_path)


def test_a_foreign_or_cut_index_is_named(tmp_path, facelet):
    write_recordio(tmp_path / "other", LAYOUTS["D"])
    index = write_recordio(tmp_path / "own", LAYOUTS["C"]).with_suffix(".idx")
    index.write_text("".join(index.read_text().splitlines(keepends=True)[:3]))
    assert "train.idx ends at offset" in facelet.fails("inspect", tmp_path / "own")
    shutil.copy(tmp_path / "other/train.idx", index)
    assert "record 1 at offset" in (said := facelet.fails("inspect", tmp_path / "own")) and "another pack" in said


def test_an_undecodable_image_is_found_before_training(tmp_path, facelet):
    path = write_recordio(tmp_path, LAYOUTS["C"] | {2: record(2, IMAGES[2][:500])})
    (broken,) = json.loads(facelet("inspect", path, "--json"))["broken"]
    assert broken["file"].startswith("record 2 at offset")
    with pytest.raises(FaceletError, match=r"train\.rec, record 2 at offset"):
        RecordIO(path).take(np.array([2]))


def test_a_wrong_crop_size_stops_the_run(tmp_path):
    with pytest.raises(FaceletError, match="96x96, not an aligned"):
        open_crops(write_recordio(tmp_path, {0: record(0, encoded(CROPS[0][:96, :96]))}))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("form", ["bytes", "arrays", "flags"])
def test_verification_packs_in_every_form(tmp_path, protocol, form):
    images = (
        IMAGES[:4]
        if form == "bytes"
        else [np.frombuffer(image, np.uint8).reshape(-1, 1).copy() for image in IMAGES[:4]]
    )
    same = {"bytes": [True, False], "arrays": [np.True_, np.False_], "flags": np.array([True, False])}[form]
    (tmp_path / "set.bin").write_bytes(pickle.dumps([images, same], protocol))
    pack = VerificationPack(tmp_path / "set.bin")
    assert pack.images == IMAGES[:4] and pack.same.tolist() == [True, False]


def test_a_pickle_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for content, said in (([Trap()], "asks to run"), ([np.array([None, 1])], "array of type")):
        (tmp_path / "set.bin").write_bytes(pickle.dumps((content, [True])))
        with pytest.raises(FaceletError, match=said):
            VerificationPack(tmp_path / "set.bin")
    assert not (tmp_path / "ran").exists()
