import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from scoring_helpers import scored, stand_in

from facelet.data.pairs import read_pairs
from facelet.data.synthetic import draw_face
from facelet.evaluation.embeddings import Embeddings
from facelet.evaluation.models import open_model
from facelet.evaluation.suites import folds_of, open_suite
from facelet.evaluation.trial import Trial
from facelet.runtime import FaceletError
from helpers import ROOT, encoded, needs_detector, real, sample, write_files

PHOTOS = {f"P{person}/P{person}_{i:04d}.png": encoded(draw_face(person, i)) for person in range(4) for i in (1, 2)}
LFW = "2\t2\n" + "".join(f"P{a}\t1\t2\nP{b}\t1\t2\nP{a}\t1\tP{b}\t2\nP{b}\t1\tP{a}\t2\n" for a, b in ((0, 1), (2, 3)))


def result(name):
    return json.loads(Path("results", f"{name}.json").read_text())


def test_files_and_checkpoints_go_into_json_and_a_table(trained_run, exported, facelet):
    printed = facelet("evaluate", f"model={exported},{trained_run}", "suite=synthetic", "seconds=0.05")
    found = [
        result(f"tiny.{kind}") for kind in ("float.pytorch", "float.tflite", "float.onnx", "int8.tflite", "int8.onnx")
    ]
    accuracies = [each["suites"]["synthetic"]["accuracy"] for each in found]
    assert min(accuracies) > 70 and np.ptp(accuracies[:3]) < 0.1 and np.ptp(accuracies) < 1.5
    (latency,) = found[3]["latency"].values()
    assert (
        latency["threads"] == 1
        and latency["runs"] >= 10
        and latency["engine"].startswith("LiteRT")
        and latency["device"]
    )
    assert printed.count("tiny (synthetic)") == 5 and f"{accuracies[3]:.2f}" in Path("results/table.md").read_text()
    assert facelet("table").startswith("### Summary")
    assert Path("results/table.md").read_text() in Path("report/report.md").read_text()


@pytest.mark.parametrize(
    "text",
    [
        LFW,
        "\ufeff" + LFW.replace("\n", "\r\n\r\n"),
        "LFW pairs\n" + LFW.replace("\t", " "),
        LFW.replace("\t", ";"),
        LFW.replace("\t", ",").replace("2\n", "2,\n"),
    ],
)
def test_pair_lists_as_users_save_them(tmp_path, text):
    pairs = read_pairs(write_files(tmp_path, {"pairs.txt": text}) / "pairs.txt")
    assert [(pair.same, pair.fold) for pair in pairs] == [
        (same, fold) for fold in (0, 1) for same in (True, True, False, False)
    ]
    assert pairs[2][:2] == ("P0/P0_0001", "P1/P1_0002")


def test_bad_pair_lists_name_the_cause(tmp_path):
    for text, said in ((LFW[:-10], "promises 8"), (LFW + "P0\tx\n", "line 10"), ("a.jpg 1\nb.jpg 0\n", "line 1")):
        with pytest.raises(FaceletError, match=said):
            read_pairs(write_files(tmp_path, {"pairs.txt": text}) / "pairs.txt")
    with pytest.raises(FaceletError, match="fold 1 of list has only genuine"):
        folds_of(np.array([True, True, False, False]), [0, 0, 1, 1], "list")


def test_cplfw_folds_are_balanced_and_share_no_person():
    pairs = read_pairs(sample("cplfw/pairs_CPLFW.txt"))
    same = np.array([pair.same for pair in pairs])
    folds = folds_of(same, [pair.fold for pair in pairs], "CPLFW")
    assert np.bincount(folds[same]).tolist() == np.bincount(folds[~same]).tolist() == [300] * 10
    assert len({(person, fold) for pair, fold in zip(pairs, folds, strict=True) for person in pair.people}) == len(
        {person for pair in pairs for person in pair.people}
    )


def test_one_protocol_in_three_forms_scores_alike(exported, tmp_path, monkeypatch):
    monkeypatch.setenv("FACELET_DATA", str(tmp_path))
    write_files(tmp_path / "lfw", PHOTOS | {"pairs.txt": LFW})
    pairs = [(f"{a}.png", f"{b}.png", same) for a, b, same, *_ in read_pairs(tmp_path / "lfw/pairs.txt")]
    own = "left,right,same\n" + "".join(f"{a},{b},{same}\n" for a, b, same in pairs)
    packed = pickle.dumps(([PHOTOS[name] for pair in pairs for name in pair[:2]], [pair[2] for pair in pairs]))
    write_files(tmp_path / "lfw", {"own.csv": own, "set.bin": packed})
    embeddings = Embeddings(open_model(str(exported / "tiny.float.onnx"))[0])
    found = [scored(Trial(embeddings, open_suite(name))) for name in ("lfw", "lfw/own.csv", "lfw/set.bin")]
    assert len({(each["eer"], each["pairs"], each["genuine"]) for each in found}) == 1
    (tmp_path / "lfw/P3/P3_0002.png").unlink()
    with pytest.raises(FaceletError, match="no readable photo P3/P3_0002"):
        open_suite("lfw")


def test_a_photo_with_no_face_stays_in_the_count(exported, tmp_path):
    needs_detector()
    folder = write_files(
        tmp_path / "set", PHOTOS | {"pairs.txt": LFW, "P0/P0_0001.png": encoded(np.zeros((250, 250, 3), "u1"))}
    )
    found = scored(
        Trial(Embeddings(open_model(str(exported / "tiny.float.onnx"))[0]), open_suite(str(folder / "pairs.txt")))
    )
    assert (found["pairs"], found["undetected"]) == (8, 1)


def test_each_image_is_embedded_once_and_mirrors_are_summed_raw():
    seen, suite = [], open_suite("synthetic")

    def raw(crops):
        seen.append(len(crops))
        return crops[:, 56, 20:24, 0].astype(np.float32) ** 2

    embeddings = Embeddings(stand_in(raw), mirror=True)
    scored(Trial(embeddings, suite))
    scored(Trial(embeddings, suite))
    assert sum(seen) == 2 * len(np.unique(suite.pairs.rows))
    crop = suite.faces.take(np.arange(1))
    total = raw(crop) + raw(crop[:, :, ::-1])
    np.testing.assert_allclose(embeddings.of(suite.faces, np.arange(1)), total / np.linalg.norm(total), rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "model= is needed"),
        (["modle=x"], "modle is not a setting"),
        (["x"], "key=value"),
        (["model=a${b}"], "model=a${b} does not exist"),
    ],
)
def test_mistakes_name_themselves(facelet, arguments, said):
    assert said in facelet.fails("evaluate", *arguments)


KNOWN = {
    "edgeface_xxs": {"lfw": 99.53, "lfw+mirror": 99.57, "lfw@28": 99.17, "lfw@16": 94.75, "cfp_fp": 93.09},
    "mobilefacenet_foamliu": {"lfw": 99.35, "lfw+mirror": 99.40, "lfw@28": 96.97, "lfw@16": 82.20, "cfp_fp": 85.66},
}
"""From an independent scorer."""


@pytest.mark.parametrize(("peer", "suites"), [("edgeface_xxs", "lfw,lfw@16,cfp_fp"), ("mobilefacenet_foamliu", "lfw")])
@pytest.mark.long
def test_peers_score_as_known(facelet, peer, suites):
    real("FACELET_MODELS", f"{peer}.onnx")
    real("FACELET_DATA", "lfw/lfw-112.zip")
    real("FACELET_DATA", "cfp/cfp-112.zip")
    facelet("evaluate", f"model={peer}", f"suite={suites}", "seconds=0")
    for name, suite in result(f"{peer}.float.onnx")["suites"].items():
        assert suite["accuracy"] == pytest.approx(KNOWN[peer][name], abs=0.05 if name == "lfw" else 0.1)


@pytest.mark.parametrize("peer", KNOWN)
def test_the_published_peers_are_as_known(peer):
    suites = json.loads((ROOT / f"eval/results/{peer}.float.onnx.json").read_text())["suites"]
    assert {name: suites[name]["accuracy"] for name in KNOWN[peer]} == pytest.approx(KNOWN[peer], abs=0.1)
