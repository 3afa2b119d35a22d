import csv
import io
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facelet.data.catalog import read_catalog
from facelet.data.datasets import DataConfig, load_data, open_faces
from facelet.data.lists import read_list
from facelet.data.rows import Rows
from facelet.data.sources import people_by_folder
from facelet.data.synthetic import draw_face
from facelet.runtime import FaceletError
from facelet.runtime.metadata import TEMPLATE
from helpers import encoded, people_files, write_files

CLEAN = people_files(("Ann Lee", "Zoé", "cy"))
LITTER = {".DS_Store": b"x", "cy/Thumbs.db": b"x", "cy/._0.png": b"x", "__MACOSX/cy/0.png": b"x", "empty/.keep": b""}


def content(faces):
    crops = faces.take(np.arange(len(faces)))
    return sorted((faces.people[label], crop.tobytes()) for label, crop in zip(faces.labels, crops, strict=True))


@pytest.mark.parametrize("form", [None, "zip", "gztar"])
@pytest.mark.parametrize("wrapper", ["", "my photos/"])
def test_real_folders_give_the_clean_result(tmp_path, form, wrapper):
    messy = {
        name.replace("0.png", "0 (copy).PNG").replace("é", "e\u0301"): data for name, data in CLEAN.items()
    } | LITTER
    path = write_files(tmp_path / "messy", {wrapper + name: data for name, data in messy.items()})
    path = shutil.make_archive(tmp_path / "download", form, path) if form else path
    assert content(open_faces(path)) == content(open_faces(write_files(tmp_path / "clean", CLEAN)))


@pytest.mark.parametrize(
    ("names", "people"),
    [
        ("ann/1 ann/2 bo/1", "ann ann bo"),
        ("all/ann/1 all/bo/1", "ann bo"),
        ("dev/1 ann/1", "dev ann"),
        ("ann/1 ann/2019/2 bo/trip/day/3", "ann ann bo"),
        ("set/train/ann/1 set/train/bo/1 set/val/ann/2", "ann bo ann"),
        ("Data/Images/001/frontal/1 Data/Images/001/profile/1 Data/Images/002/frontal/1", "001 001 002"),
        ("cover all/cover all/ann/1 all/bo/1", "ann bo"),
        ("ann/ann/1 bo/bo/1", "ann bo"),
    ],
)
def test_the_person_is_found_in_the_path(names, people):
    assert list(people_by_folder(names.split(), None, "here").values()) == people.split()


def test_an_ambiguous_layout_is_not_guessed():
    names = ["monday/ann/1", "monday/bo/1", "friday/ann/1"]
    with pytest.raises(FaceletError, match=r"either friday or ann.*level"):
        people_by_folder(names, None, "here")
    assert list(people_by_folder(names, 1, "here").values()) == ["ann", "bo", "ann"]


@pytest.mark.parametrize(
    "text",
    [
        "a b/1.jpg 3\nc/2.JPG 4\n",
        "\ufeffPath,Label\r\na b/1.jpg,3\r\n\r\n,\r\nc/2.JPG,4\r\n",
        'My photos;;\n\nlabel;note;file\n3;x;"a b\\1.jpg"\n4;y;./c/2.JPG',
        "# made by im2rec\n0\t3.000000\ta b/1.jpg\n1\t4.000000\tc/2.JPG\nid\tlabel\tpath\n"[:-14].replace(
            "\n0\t", "\nindex\tlabel\tpath\n0\t"
        ),
    ],
)
def test_lists_as_users_save_them(text):
    assert read_list(Rows(text.encode(), "list")) == {"a b/1.jpg": "3", "c/2.JPG": "4"}


@given(
    st.dictionaries(
        st.from_regex(r"[a-zé]{1,5}( [a-z,;]{1,3})?", fullmatch=True),
        st.from_regex(r"[A-Zü]{1,4}(, [a-z]{1,3})?", fullmatch=True),
        min_size=1,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_what_csv_writes_is_read_back(labels, separator, ending):
    text, expected = io.StringIO(), {f"{name}.jpg": person for name, person in labels.items()}
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows([("path", "label"), *expected.items()])
    assert read_list(Rows(text.getvalue().encode(), "list")) == expected


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"1.jpg,ann\n2.jpg,\n", "line 2: 2.jpg has no label"),
        (b"1.jpg,ann\n1.jpg,bo\n", "line 2: 1.jpg is labelled bo here"),
        (b"1.jpg,ann,x\n2.jpg,ann,x\n", "several columns"),
        ("1.jpg,Zoé\n".encode("cp1252"), "UTF-8"),
        ("1.jpg,ann\n".encode("utf-16-le"), "UTF-8"),
        (b"", "no image"),
        (b"path,label\na/1.jpg,\n", "has no label"),
    ],
)
def test_a_bad_list_names_the_cause(content, said):
    with pytest.raises(FaceletError, match=said):
        read_list(Rows(content, "list"))


@pytest.mark.parametrize("zipped", [False, True])
def test_celeba_is_read_from_its_identity_file(tmp_path, facelet, zipped):
    photos = {f"img_align_celeba/{i:06d}.jpg": encoded(draw_face(i // 2, i)) for i in range(4)}
    root = write_files(
        tmp_path / "CelebA", {"Anno/identity_CelebA.txt": "".join(f"{i:06d}.jpg {i // 2}\n" for i in range(5))}
    )
    write_files(tmp_path / "unzipped" if zipped else root / "Img", photos)
    if zipped:
        shutil.make_archive(root / "Img/img_align_celeba", "zip", tmp_path / "unzipped")
    facts = json.loads(facelet("inspect", root, "--json"))
    assert (facts["images"], facts["identities"]) == (4, 2)
    assert facts["ignored"] == [{"file": "000004.jpg", "reason": "listed, but not found"}]


def test_names_merge_across_sources_and_numbers_do_not(tmp_path):
    paths = [write_files(tmp_path / day, people_files(("ann", "7"))) for day in ("monday", "friday")]
    assert sorted(open_faces(paths).people) == ["0:7", "1:7", "ann"]


def test_a_96_wide_crop_is_padded(tmp_path):
    face = draw_face(0, 0)
    (crop,) = open_faces(write_files(tmp_path / "casia", {"0000045/001.png": encoded(face[:, 8:104])})).take(
        np.arange(1)
    )
    assert (crop[:, 8:104] == face[:, 8:104]).all() and not crop[:, :8].any() and not crop[:, 104:].any()


def test_identity_meta_as_it_is_found():
    text = 'Class_ID, Name, Sample_Num, Flag, Gender\nn000001, "A,_B", 4, 0, m\nn000002," ""Zoé""", 3, 1, f\n'
    catalog = read_catalog(Rows(text.encode(), "identity_meta.csv"))
    assert (catalog.names, catalog.test_people) == ({"n000001": "A,_B", "n000002": "Zoé"}, ["n000001"])
    reordered = b"Flag;Note;Name;Class ID\n0;x;A,_B;n000001\n1;;Zo\xc3\xa9;n000002\n"
    assert read_catalog(Rows(reordered, "identity_meta.csv")) == catalog
    with pytest.raises(FaceletError, match="line 4"):
        read_catalog(Rows(f'{text}n000003, "C", 1, f\n'.encode(), "identity_meta.csv"))


def test_vggface2_is_aligned_from_its_landmarks_and_test_people_are_left_out(tmp_path, monkeypatch):
    """n000001 is in its test split, n000021 on the list of LFW overlap, and n000003 in LFW by name."""
    people, face = ["n000001", "n000002", "n000003", "n000004", "n000021"], draw_face(0, 0)
    points = ",".join(map(str, (np.array(TEMPLATE) + (30, 20)).ravel()))  # noqa: RUF005
    files = {f"train/{person}/0001_01.png": encoded(np.pad(face, ((20, 9), (30, 9), (0, 0)))) for person in people}
    files["bb_landmark/loose_landmark_train.csv"] = "NAME_ID,P1X\n" + "".join(
        f'"{p}/0001_01",{points}\n' for p in people
    )
    files["meta/identity_meta.csv"] = "".join(f'{p}, "Zoé_{p}", 1, {int(p != "n000001")}, f\n' for p in people)
    write_files(tmp_path, {"lfw/pairs.txt": "1\nZoe_N000003\t1\t2\nAl\t1\tBo\t1\n"})
    monkeypatch.setenv("FACELET_DATA", str(tmp_path))
    path = write_files(tmp_path / "vggface2", files)
    faces, _ = load_data(DataConfig(path=str(path)))
    assert faces.people == ["n000002", "n000004"]
    assert faces.overlap == {"checked_by": ["id lists", "names"], "shared": 2, "left_out": 3}
    np.testing.assert_array_equal(faces.take(np.arange(1))[0], face)
    assert len(load_data(DataConfig(path=str(path / "train"), keep_overlap=True))[0].people) == 5


def test_nameless_people_leave_the_overlap_unknown(tmp_path):
    faces, _ = load_data(DataConfig(path=str(write_files(tmp_path / "set", people_files(("1", "2"))))))
    assert faces.overlap["checked_by"] == "overlap unknown"


def test_held_out_people_are_not_trained_on(tmp_path):
    faces, dev = load_data(DataConfig(synthetic=20))
    assert (len(faces.people), len(dev.people)) == (16, 4) and not set(faces.people) & set(dev.people)
    path = str(write_files(tmp_path / "set", CLEAN))
    with pytest.raises(FaceletError, match="shares 3 people"):
        load_data(DataConfig(path=path, dev=path))
