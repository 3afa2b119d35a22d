import copy
import json
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facelet.runtime import Embedder, FaceletError, Gallery, Matcher, Recognizer
from facelet.runtime.embedder import unit
from facelet.runtime.espressif import from_flash, to_flash
from facelet.runtime.gallery import Person
from facelet.runtime.recognizer import View
from helpers import ROOT

EMBEDDER = Embedder()


def person(name, views=1, values=192):
    return Person(
        name, unit(np.random.default_rng(list(name.encode())).normal(size=(views, values))), ("front",) * views
    )


def filled(names, key=None, views=1):
    with Gallery("people.db", EMBEDDER, key=key, create=True) as gallery:
        for name in names:
            gallery.put(person(name, views))
    return Path("people.db")


@pytest.mark.parametrize("key", [None, "a key"])
@pytest.mark.parametrize("views", [1, 8])
def test_people_survive_a_restart_and_removal_erases_them(key, views):
    path = filled(["Zoé'; DROP TABLE people", "Barbara", "Cy"], key, views)
    assert path.stat().st_mode & 0o777 == 0o600
    secrets = [b"Barbara", *(vector[40:48].tobytes() for vector in person("Barbara", views).vectors)]
    assert any(secret in path.read_bytes() for secret in secrets) == (key is None)
    with Gallery(path, key=key) as gallery:
        np.testing.assert_array_equal(gallery.get(" Barbara ").vectors, person("Barbara", views).vectors)
        gallery.remove("Barbara")
        assert [each.name for each in gallery.people()] == ["Cy", "Zoé'; DROP TABLE people"]
    assert not any(secret in file.read_bytes() for secret in secrets for file in Path().iterdir())


def test_keys_are_checked():
    path = filled([], "right")
    for key, said in ((None, "is encrypted"), ("wrong", "key is wrong")):
        with pytest.raises(FaceletError, match=said):
            Gallery(path, key=key)
    path.unlink()
    with pytest.raises(FaceletError, match="not encrypted"):
        Gallery(filled([]), key="late")


def test_only_files_of_the_same_weights_are_accepted(exported):
    with pytest.raises(FaceletError, match="other weights"):
        Gallery(filled([]), Embedder(ROOT / "zoo/facelet_xs/facelet_xs.int8.onnx"))
    spaces = {Gallery("tiny.db", Embedder(path), create=True).dimensions for path in exported.glob("tiny.*")}
    assert spaces == {32}


def test_another_file_is_left_alone():
    Path("notes.txt").write_text("some notes " * 20)
    with pytest.raises(FaceletError, match="cannot be used as a gallery"):
        Gallery("notes.txt", EMBEDDER, create=True)
    assert Path("notes.txt").read_text() == "some notes " * 20


WRITER = """
import os, signal, sys
import numpy as np
from facelet.runtime import Embedder, Gallery
from facelet.runtime.gallery import Person
gallery = Gallery("people.db", Embedder(), create=True)
def add(count):
    for number in range(count):
        gallery.put(Person(f"{sys.argv[1]}{number}", np.eye(8, 192, dtype="f4"), ("front",) * 8))
if sys.argv[1] == "killed":
    with gallery.writing():
        add(1000)  # more than SQLite's cache, so the file itself is changed
        os.kill(os.getpid(), signal.SIGKILL)
add(40)
"""


def test_two_writers_at_once_and_a_kill_during_a_write():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, name]) for name in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert subprocess.run([sys.executable, "-c", WRITER, "killed"]).returncode == -signal.SIGKILL
    assert Path("people.db-journal").stat().st_mode & 0o777 == 0o600
    assert len(Gallery("people.db").people()) == 80


def test_matching_sees_other_writers_and_allows_for_gallery_size():
    plain = copy.copy(EMBEDDER)  # these vectors are random, and so of no meaning to the crowding
    plain.matcher = Matcher(EMBEDDER.metadata.thresholds)
    recognizer, gallery = Recognizer(plain, detector=None), Gallery(filled([]))
    ann, other = person("ann").vectors[0], person("other").vectors[0]
    across = unit(other - (other @ ann) * ann)
    probe = View(None, 0.3 * ann + np.sqrt(1 - 0.09) * across, None)
    assert recognizer.match(probe, gallery).status == "unknown"
    filled(["ann"])
    answer = recognizer.match(probe, gallery).as_dict()
    assert (answer["name"], answer["score"]) == ("ann", 0.3) and answer["distance"] == pytest.approx(
        np.linalg.norm(probe.vector - ann), abs=1e-4
    )
    filled(map(str, range(30)), views=8)
    assert recognizer.match(probe, gallery).name is None
    thresholds = [recognizer.threshold(10**power) for power in range(1, 7)]
    assert thresholds == sorted(set(thresholds)) and thresholds[1] == EMBEDDER.metadata.thresholds[2].cosine


def test_the_flash_layout_is_espressifs():
    people = [person("ann", values=512), person("Zoé", values=512)]
    flash = to_flash(people)
    assert (
        flash[:5] == b"\x6a\x2f\x00\x00\x02"
        and flash[21:37] == "Zoé".encode().ljust(16, b"\0")
        and set(flash[37:4096]) == {255}
    )
    np.testing.assert_allclose(struct.unpack_from("<512f", flash, 4096 + 2048), people[1].vectors[0], atol=1e-7)
    # A ring of three whose live slots are 2 and 0, with means that were not normalised again.
    ring = (struct.pack("<i5B", 12138, 2, 1, 2, 3, 3)).ljust(4096, b"\xff") + (
        0.8 * np.eye(3, 512, dtype="<f4")
    ).tobytes()
    assert [(each.name, each.vectors.argmax(), each.vectors.max()) for each in from_flash(ring, 512, named=False)] == [
        ("id2", 2, 1),
        ("id0", 0, 1),
    ]
    for content, named, values in ((ring, True, 512), (flash, False, 512), (flash[:-1], True, 512), (flash, True, 192)):
        with pytest.raises(FaceletError, match="partition"):
            from_flash(content, values, named=named)
    for crowd, said in (([person("sixteen letters!")], "15 bytes"), ([person("a")] * 256, "1 to 255")):
        with pytest.raises(FaceletError, match=said):
            to_flash(crowd)


@given(st.lists(st.from_regex(r"[a-zé]{1,7}", fullmatch=True), min_size=1, max_size=255, unique=True), st.booleans())
def test_flash_round_trips(names, named):
    people = list(map(person, names))
    back = from_flash(to_flash(people, named=named, capacity=255), 192, named=named)
    np.testing.assert_allclose([each.vectors for each in back], [each.vectors for each in people], atol=1e-6)
    assert not named or [each.name for each in back] == names


def test_the_gallery_commands(facelet):
    path = filled(["ann", "bo"])
    assert "nobody is not in" in facelet.fails("gallery", "remove", "ann", "nobody", "--gallery", path)
    facelet("gallery", "export", "flash.bin", "--gallery", path)
    assert Path("flash.bin").stat().st_mode & 0o777 == 0o600
    command = ("gallery", "import", "flash.bin", "--gallery", "new.db", "--model", "facelet_s")
    facelet(*command)
    facelet("gallery", "remove", "ann", "--gallery", "new.db")
    assert "nobody was imported" in facelet.fails(*command)
    assert json.loads(facelet("gallery", "list", "--gallery", "new.db", "--json")) == {
        "name": "bo",
        "views": 1,
        "angles": ["unknown"],
    }


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["put", "remove", "undo", "other", "look"]), st.sampled_from("abc"), st.integers(1, 3)
        )
    )
)
def test_the_index_follows_every_change(steps):
    def rows(owners, vectors):
        return sorted(zip(owners, map(bytes, vectors), strict=True))

    Path("people.db").unlink(missing_ok=True)
    expected = {}
    with Gallery(filled([])) as gallery, Gallery("people.db") as other:
        for action, name, views in [*steps, ("look", "", 0)]:
            if action in ("put", "other"):
                expected[name] = person(name, views)
                (gallery if action == "put" else other).put(expected[name])
            elif action == "remove" and expected.pop(name, None):
                gallery.remove(name)
            elif action == "undo":
                with pytest.raises(KeyError), gallery.writing():
                    gallery.put(person("passing"))
                    assert "passing" in gallery.index()[0]
                    raise KeyError
            elif action == "look":
                everyone = [(each.name, bytes(vector)) for each in expected.values() for vector in each.vectors]
                assert rows(*gallery.index()) == sorted(everyone)


def test_the_layout_without_names_has_the_firmwares_own_counts():
    people = [Person(f"p{n}", np.eye(8, dtype="f4")[n : n + 1], ("front",)) for n in range(8)]
    assert list(to_flash(people[:3], named=False)[4:9]) == [0, 3, 3, 7, 5]  # head, tail, count, size, confirm_times
    assert list(to_flash(people, named=False, capacity=8, confirmations=3)[4:9]) == [0, 0, 8, 8, 3]
    with pytest.raises(FaceletError, match="8 people do not fit a list of 7"):
        to_flash(people, named=False)
