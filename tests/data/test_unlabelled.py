import json
import shutil

import numpy as np
import pytest
from PIL import Image

from facelet.data.config import DataConfig
from facelet.data.datasets import Listing, load_data, open_faces
from facelet.data.sources import people_by_folder
from facelet.data.synthetic import draw_face
from facelet.runtime import FaceletError
from helpers import drawn, encoded, flat_files, people_files, write_files

FLAT = flat_files(4)


def assert_unlabelled(faces, count=4):
    assert faces.people == [] and faces.labels.tolist() == [-1] * count
    np.testing.assert_array_equal(faces.take(np.arange(count)), drawn(count))


@pytest.mark.parametrize("form", [None, "zip", "gztar"])
@pytest.mark.parametrize("wrapper", ["", "photos/", "download/my photos/"])
def test_a_flat_folder_or_archive_names_nobody(tmp_path, form, wrapper):
    path = write_files(tmp_path / "set", {wrapper + name: data for name, data in FLAT.items()} | {".DS_Store": b"x"})
    assert_unlabelled(open_faces(shutil.make_archive(tmp_path / "download", form, path) if form else path))


@pytest.mark.parametrize("names", ["1 2 old/3", "all/1 all/2 all/old/3", "train/1 val/2", "set/Train/1 set/test/2"])
def test_folders_that_are_not_people_name_nobody(names):
    assert people_by_folder(names.split(), None, "here") == dict.fromkeys(names.split())


def test_level_settles_what_the_layout_cannot():
    assert list(people_by_folder(["ann/1", "ann/2"], 1, "here").values()) == ["ann", "ann"]
    assert list(people_by_folder(["2023/trip/1", "2024/2"], 0, "here").values()) == [None, None]
    with pytest.raises(FaceletError, match=r"most photos.*level=0"):
        people_by_folder(["1", "2", "3", "old/4", "blurred/5"], None, "here")


def test_an_archive_for_each_person_still_names_them(tmp_path):
    for person in ("ann", "bo"):
        shutil.make_archive(tmp_path / "set" / person, "zip", write_files(tmp_path / person, people_files([person])))
    assert open_faces(tmp_path / "set").people == ["ann", "bo"]


@pytest.mark.parametrize(
    ("header", "row"), [("", "{}\n"), ("\ufeffMy photos\r\npath\r\n", "./{}\r\n\r\n"), ("", "{folder}/{}\n")]
)
def test_a_list_of_paths_names_nobody(tmp_path, header, row):
    folder = write_files(tmp_path / "set", FLAT)
    text = header + "".join(row.format(name, folder=folder) for name in list(FLAT)[:3])
    assert_unlabelled(open_faces(write_files(folder, {"list.txt": text}) / "list.txt"), 3)


def test_level_zero_ignores_a_lists_other_columns(tmp_path):
    text = "file,age,camera\n" + "".join(f"{name},30,a\n" for name in FLAT)
    assert_unlabelled(open_faces(write_files(tmp_path / "set", FLAT | {"list.csv": text}) / "list.csv", level=0))


def test_inspect_and_prepare_take_them_alone_and_beside_people(tmp_path, facelet):
    flat, people = write_files(tmp_path / "flat", FLAT), write_files(tmp_path / "people", people_files())
    assert json.loads(facelet("prepare", flat, people, "--out", "pack", "--json"))["unlabelled"] == 4
    for path, counts, rows in ((flat, (4, 0, 4), 1), ("pack", (10, 3, 4), 4)):
        facts = json.loads(facelet("inspect", path, "--json", "--sheet", f"{rows}.png", "--model", "facelet_xs"))
        assert (facts["images"], facts["identities"], facts["unlabelled"]) == counts
        assert Image.open(f"{rows}.png").height == rows * 128
    assert open_faces("pack").labels.tolist() == [-1] * 4 + [0, 0, 1, 1, 2, 2]


def test_inspect_finds_a_test_sets_person_among_them(tmp_path, facelet):
    flat = write_files(tmp_path / "flat", {"one.png": encoded(draw_face(1, 0))})
    people = write_files(tmp_path / "people", people_files(pictures=1))
    facts = json.loads(facelet("inspect", flat, "--against", people, "--model", "facelet_xs", "--json"))
    assert [(entry["person"], entry["match"]) for entry in facts["shared_by_face"]] == [("one.png", "bo")]


def test_they_mix_with_people_and_are_never_held_out(tmp_path):
    flat = str(write_files(tmp_path / "flat", flat_files(30)))
    people = str(write_files(tmp_path / "people", people_files([f"p{number}" for number in range(10)])))
    assert load_data(DataConfig(path=flat))[1] is None
    data = Listing(DataConfig(path=[{"path": flat, "weight": 3}, people])).load()
    assert (len(data.dev.people), len(data.dev)) == (2, 4) and data.dev.labelled.all()
    assert data.faces.labels.tolist() == [-1] * 30 + np.arange(8).repeat(2).tolist()
    assert data.weights.tolist() == [3] * 30 + [1] * 16
    with pytest.raises(FaceletError, match="held-out people need person labels"):
        load_data(DataConfig(path=people, dev=flat))


def test_they_are_no_suite(tmp_path, facelet):
    flat = write_files(tmp_path / "flat", FLAT)
    assert "needs person labels" in facelet.fails("evaluate", "model=facelet_xs", f"suite={flat}")


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"path": ".", "wieght": 2}, "wieght is not a setting"),
        ({"path": ".", "weight": 0}, "must be positive"),
        ({"path": ".", "weight": "high"}, "text where a number belongs"),
        ({"weight": 2}, "needs a path"),
    ],
)
def test_a_bad_entry_is_named(entry, said):
    with pytest.raises(FaceletError, match=said):
        load_data(DataConfig(path=[entry]))


def test_a_pack_of_format_1_opens_and_a_misread_wrapper_is_prepared_again(tmp_path, facelet):
    """That format knew no unlabelled photos, and made a person of the folder around them."""
    wrapped = write_files(tmp_path / "set", {f"photos/{name}": data for name, data in FLAT.items()})
    facelet("prepare", wrapped, "--out", "new")
    facelet("prepare", wrapped, "--out", "old", "--level", 1)
    new, old = (json.loads((tmp_path / name / "pack.json").read_text()) for name in ("new", "old"))
    (tmp_path / "old/pack.json").write_text(json.dumps(old | {"format": 1, "stamp": new["stamp"]}))
    assert open_faces("old").people == ["photos"]
    facelet("prepare", wrapped, "--out", "old")
    assert_unlabelled(open_faces("old"))
