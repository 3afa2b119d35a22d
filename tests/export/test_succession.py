"""Galleries that earlier weights made."""

from pathlib import Path

import numpy as np
import pytest
import torch

from facelet.api import export
from facelet.data.datasets import load_held_out
from facelet.data.synthetic import write_faces
from facelet.export.succession import Successor, measure_succession
from facelet.models.weights import load_trained
from facelet.runtime import Embedder, Gallery
from facelet.runtime.embedder import unit
from facelet.runtime.errors import FaceletError
from facelet.runtime.gallery import Person
from facelet.runtime.matching import Matcher


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    path = tmp_path_factory.mktemp("succession") / "people.zip"
    write_faces(path, range(5000, 5060), 4)
    return path


def test_the_figures_are_those_of_pair_by_pair_verdicts(exported, people):
    earlier = Embedder(exported)
    faces = load_held_out(str(people))
    enrolled = earlier.embed(faces.take(np.arange(len(faces))))
    probes = unit(enrolled + np.random.default_rng(0).normal(0, 2e-4, enrolled.shape))
    found = measure_succession(earlier, [Successor(earlier.matcher, probes)], faces).predecessor
    pairs = [(a, b) for a in range(len(faces)) for b in range(a + 1, len(faces)) if faces.labels[a] == faces.labels[b]]
    for figure, rows in ((found.tar_before, enrolled), (found.tar, probes)):
        naive = np.mean([earlier.matcher.compare(enrolled[a], rows[b], found.far).same for a, b in pairs])
        assert naive > 0 and figure == pytest.approx(100 * naive, abs=0.01)


def test_lost_matches_more_strangers_or_too_few_people_refuse_it(exported, people):
    earlier = Embedder(exported)
    faces = load_held_out(str(people))
    enrolled = earlier.embed(faces.take(np.arange(len(faces))))
    same = Successor(earlier.matcher, enrolled)
    turned = Successor(earlier.matcher, np.roll(enrolled, 1, axis=1))
    assert "TAR would fall" in measure_succession(earlier, [same, turned], faces).refusal
    assert "strangers" in measure_succession(earlier, [Successor(Matcher(fixed=-1.0), enrolled)], faces).refusal
    assert "50 held-out people" in measure_succession(earlier, [same], faces.subset(faces.labels < 10)).refusal


def test_new_weights_open_a_gallery_only_once_they_are_measured_to(trained_run, exported, people):
    export(exported, dev=people, out="old")
    with Gallery("people.db", Embedder("old"), create=True, key="secret") as gallery:
        gallery.put(Person("Ada", unit(np.ones((1, gallery.dimensions))), ("front",)))
    trained = load_trained(trained_run)
    with torch.no_grad():
        next(trained.backbone.parameters()).mul_(1.0001)
    trained.save(Path("new.safetensors"))
    Path("few").mkdir()
    write_faces(Path("few/people.zip"), range(6000, 6006), 4)

    unmeasured = export("new.safetensors", data=people, dev="few/people.zip", crops=64, earlier="old", out="new")
    assert any("do not open" in note for note in unmeasured.notes)
    with pytest.raises(FaceletError, match="other weights"):
        Gallery("people.db", Embedder("new"), key="secret")

    export("new", dev=people, earlier="old", out="measured")
    refitted = export("measured", dev="few/people.zip", out="refitted")
    for file in refitted.files.values():
        assert Embedder(file).space != Embedder("old").space
        assert Gallery("people.db", Embedder(file), key="secret").get("Ada")
