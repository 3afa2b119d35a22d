"""Files as people have them."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from inputs import drawn_people, only_suite
from PIL import Image

from facelet.data.synthetic import draw_face
from facelet.models.weights import load_trained
from facelet.runtime import Embedder, FaceletError, Gallery
from facelet.runtime.images import decode, resize
from helpers import TINY, encoded, needs_detector, sample, write_files

GALLERY = ("--gallery", "people.db")
PAIRS = [(f"p{a}/0.png", f"p{a if same else (a + 1) % 8}/1.png", same) for a in range(8) for same in (1, 0)]
FORMS = {
    "a fold last": "img1,img2,same,fold\n"
    + "".join(f"{a},{b},{same},{n // 8}\n" for n, (a, b, same) in enumerate(PAIRS)),
    "a fold first": "Fold;Is Same;a;b\n"
    + "".join(f"{n // 8};{same};{a};{b}\n" for n, (a, b, same) in enumerate(PAIRS)),
    "numbered rows": "".join(f"{a} {b} {same} {n}\n" for n, (a, b, same) in enumerate(PAIRS)),
    "from NumPy": "".join(f"{a},{b},{same:.18e}\n" for a, b, same in PAIRS),
    "two lines a pair": "".join(f"{a}\n{b}\n" for a, b, _ in PAIRS),
    "absolute paths": "".join(f"HERE/{a},HERE/{b},{same}\n" for a, b, same in PAIRS),
    "another machine's paths": "".join(f"D:\\faces\\{a},D:\\faces\\{b},{same}\n" for a, b, same in PAIRS),
}


def inspected(facelet, path):
    return json.loads(facelet("inspect", path, "--json"))


def tar_of(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_pair_list_scores_alike(exported, facelet, form):
    folder = drawn_people("set", range(900, 908), 2).absolute()
    plain = "".join(f"{a} {b} {same}\n" for a, b, same in PAIRS)
    write_files(folder, {"plain.txt": plain, "mine.txt": FORMS[form].replace("HERE", str(folder))})
    for name in ("plain", "mine"):
        facelet("evaluate", f"model={exported}/tiny.int8.onnx", f"suite=set/{name}.txt", "seconds=0", f"out={name}")
    assert only_suite("mine")["roc"] == only_suite("plain")["roc"]
    facts = inspected(facelet, "set/mine.txt")
    assert (facts["kind"], facts["pairs"], facts["genuine"]) == ("pairs", 16, 8)


def test_two_columns_that_could_be_the_label_are_refused(facelet):
    write_files(Path(), {"pairs.csv": FORMS["a fold last"].partition("\n")[2]})
    assert "head that one same" in facelet.fails("inspect", "pairs.csv")


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("pairs/one_each.csv", {"images": 21, "identities": 21}),
        ("train.lst", {"images": 24, "identities": 6}),
        ("shards", {"images": 24, "identities": 6}),
        ("pairs/pair_SLLFW.txt", {"pairs": 20, "genuine": 10}),
    ],
)
def test_lists_from_other_tools(facelet, name, counts):
    facts = inspected(facelet, sample(f"cases/lists/{name}"))
    assert {key: facts[key] for key in counts} == counts


@pytest.mark.parametrize("with_meta", [True, False])
def test_vggface2_as_it_is_downloaded_keeps_its_test_people_out(facelet, with_meta):
    def photos(split, people):
        return tar_of(
            {f"{split}/n{900000 + n:06}/{i:04}_01.png": encoded(draw_face(n, i)) for n in people for i in range(3)}
        )

    files = {"vggface2_train.tar.gz": photos("train", range(6)), "vggface2_test.tar.gz": photos("test", (6, 7))}
    if with_meta:
        listing = "".join(f'n{900000 + n:06}, "Nobody_{n}", 3, {int(n < 5)}, m\n' for n in range(8))
        files |= {
            "meta.tar.gz": tar_of({"meta/identity_meta.csv": listing.encode()}),
            "dev_kit.tar.gz": tar_of({"dev_kit/run.m": b""}),
        }
    write_files(Path("VGGFace2"), files)
    facelet("train", *TINY, "data.path=VGGFace2", "batch=8", "steps=1", "out=run")
    assert load_trained("run").training["data"]["people"] == (5 if with_meta else 6)


def test_a_column_of_remarks_names_nobody(facelet):
    write_files(Path(), {"a.png": encoded(draw_face(0, 0)), "b.png": encoded(draw_face(1, 0))})
    write_files(Path(), {"list.csv": "path,Remarks\na.png,checked\nb.png,blurred\n"})
    assert inspected(facelet, "list.csv")["unlabelled"] == 2


def test_celeba_without_its_identities_is_unlabelled(facelet):
    write_files(Path("celeba/img_align_celeba"), {f"{n:06}.jpg": encoded(draw_face(n, 0), "JPEG") for n in range(5)})
    assert inspected(facelet, "celeba")["identities"] == 0


@pytest.mark.parametrize("name", ["gps_altitude_as_text", "gps_altitude_ref_as_text", "no_eoi"])
def test_a_flaw_outside_the_pixels_does_not_matter(facelet, name):
    needs_detector()
    photos = sample("cases/photos")
    sound, flawed = (
        json.loads(facelet("verify", photos / "ref.jpg", photos / f"{each}.jpg", "--json"))["score"]
        for each in ("sound_exif", name)
    )
    assert flawed == pytest.approx(sound, abs=0.03) and sound > 0.6


def test_a_jpeg_that_lacks_more_than_its_end_is_refused():
    content = encoded(draw_face(0, 0), "JPEG")
    assert (decode(content[:-2]) == decode(content)).all() and (
        decode(content + b"a maker's notes") == decode(content)
    ).all()
    with pytest.raises(FaceletError, match="truncated"):
        decode(content[: len(content) * 3 // 4])


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_phone_formats_are_read_upright(facelet, kind):
    face, exif, content = draw_face(0, 0), Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    lying = Image.fromarray(np.rot90(face))
    if kind == "HEIF":
        pillow_heif.register_heif_opener()
    lying.save(content, kind, quality=95, exif=exif.tobytes())
    write_files(Path("photos"), {f"{name}/IMG.{kind.replace('HEIF', 'HEIC')}": content.getvalue() for name in "ab"})
    assert np.abs(decode(content.getvalue()) - face.astype(int)).mean() < 4
    assert inspected(facelet, "photos")["images"] == 2


def test_one_bad_photo_does_not_end_an_enrolment(facelet):
    needs_detector()
    Path("bad.jpg").write_text("not a photo")
    done = json.loads(facelet("enrol", "Ada", "bad.jpg", sample("cases/photos/ref.jpg"), *GALLERY, "--json"))
    assert done["views"] == 1 and "not an image" in done["dropped"]["bad.jpg"]


@pytest.mark.parametrize("name", ["set [1]", "[a] set", "Smith, J"])
def test_a_path_may_hold_brackets_and_commas(exported, facelet, name):
    drawn_people(name, range(900, 906))
    drawn_people("plain", range(910, 916))
    for suites in (f"plain,{name}", f"{name},plain", f"[{name},plain]"):
        printed = facelet("evaluate", f"model={exported}/tiny.int8.onnx", f"suite={suites}", "seconds=0")
        assert name in printed.replace("\\", "") and "plain" in printed
    facelet("train", *TINY, f"data.path={name}", "batch=8", "steps=1", "out=run")


def test_spellings_of_a_name_are_one_person(facelet):
    names = ["Ada", "ada", "Ada ", "x1B", "x1b"]
    write_files(Path("photos"), {f"{name}/{n}.png": encoded(draw_face(n, 0)) for n, name in enumerate(names)})
    assert inspected(facelet, "photos")["identities"] == 3


def test_a_folder_can_be_scored_at_few_pixels(exported, facelet):
    drawn_people("set", range(900, 920))
    for size in (112, 6):
        facelet("evaluate", f"model={exported}/tiny.int8.onnx", f"suite=set@{size}", "seconds=0", f"out=at{size}")
    facelet("evaluate", f"model={exported}/tiny.int8.onnx", "suite=set", "seconds=0")
    assert only_suite("at6")["eer"] > only_suite("at112")["eer"] == only_suite()["eer"]


def test_small_faces_in_a_large_photo(facelet):
    needs_detector()
    archive, photo = zipfile.ZipFile(sample("lfw/lfw-250.zip")), np.full((4000, 6000, 3), 128, np.uint8)
    for n, name in enumerate(archive.namelist()[::4]):
        top, left = 300 + 700 * (n // 8), 300 + 700 * (n % 8)
        photo[top : top + 100, left : left + 100] = resize(decode(archive.read(name))[45:205, 45:205], 100, 100)
    Path("crowd.jpg").write_bytes(encoded(photo, "JPEG", quality=95))
    Gallery("people.db", Embedder(), create=True)
    report = json.loads(facelet("identify", "crowd.jpg", *GALLERY, "--json"))
    assert len(report["faces"]) >= 40 and report["smallest"] < 68
    assert f"under {report['smallest']} px were not sought" in facelet("identify", "crowd.jpg", *GALLERY)
