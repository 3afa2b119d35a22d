"""The C kit against the Python runtime, on the host and on an emulated Cortex-M."""

import ctypes
import shutil
import subprocess
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from facelet.data.datasets import open_faces
from facelet.device.footprint import footprint
from facelet.export.c_kit import int8_output, through_rgb565
from facelet.export.c_writer import write_c
from facelet.export.untrained import export_untrained
from facelet.models.backbones import BackboneConfig
from facelet.runtime import Embedder
from facelet.runtime.alignment import align
from facelet.runtime.detectors import YuNet, find_subject
from facelet.runtime.embedder import unit
from facelet.runtime.images import decode
from facelet.runtime.matching import Lineup
from facelet.runtime.metadata import self_test_input
from facelet.runtime.shapes import InputShape
from helpers import ROOT, ZOO, needs_detector, real, sample, write_files

pytestmark = pytest.mark.skipif(not (shutil.which("cc") and shutil.which("make")), reason="needs cc and make")
STRICT = "CFLAGS=-O2 -Wall -Wextra -Werror"
CORTEX_M = pytest.mark.skipif(
    not (shutil.which("arm-none-eabi-gcc") and shutil.which("qemu-system-arm")), reason="needs Arm's compiler and QEMU"
)


def shipped(name):
    return ROOT / "zoo" / name / f"{name}.int8.tflite"


def make(target, folder="."):
    return subprocess.run(["make", "-s", "-C", folder, target, STRICT], capture_output=True, text=True, timeout=120)


def assert_passes(target, folder="."):
    done = make(target, folder)
    assert done.returncode == 0 and "agrees" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("folder", ZOO, ids=lambda folder: folder.name)
def test_make_check_passes_for_each_zoo_model(folder):
    files = write_c(shipped(folder.name))
    write_files(Path(), files)
    assert_passes("check")
    verdicts = files["facelet_vectors.h"].partition("int same[")[2].partition("}")[0].partition("{")[2]
    assert "0" in verdicts and "1" in verdicts


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_an_exports_folder_builds_as_cpp(exported):
    shutil.copytree(exported / "c", "c")
    assert_passes("check-c++", "c")


@pytest.mark.parametrize("shape", [InputShape(112, 96, 1), InputShape(45, 35), InputShape(96, 96)], ids=str)
def test_other_inputs_and_no_thresholds(shape):
    export_untrained("net", BackboneConfig("faceletnet", 0.1, 0.1, embedding=16), shape, Path())
    write_files(Path(), write_c(Path("net.int8.tflite")))
    assert_passes("check")


@CORTEX_M
def test_it_runs_on_a_cortex_m():
    write_files(Path(), write_c(shipped("facelet_xs")))
    assert_passes("check-cortex-m")


@pytest.mark.parametrize("target", ["check", pytest.param("check-cortex-m", marks=CORTEX_M)])
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("(int)rgb[c] - 128", "(int)rgb[2 - c] - 128"),
        ("-a * shift_x - b * shift_y;", "-a * shift_x - b * shift_y + 0.5;"),
        ("first->margin + second->margin", "first->margin"),
        ("rate / (float)gallery->count", "rate"),
    ],
    ids=["channel swap", "half a pixel", "one face's crowding", "gallery size"],
)
def test_a_planted_fault_fails_the_check(target, right, wrong):
    files = write_c(shipped("facelet_xs"))
    assert files["facelet_kit.c"].count(right) == 1
    write_files(Path(), files | {"facelet_kit.c": files["facelet_kit.c"].replace(right, wrong)})
    done = make(target)
    assert done.returncode and "FAILED" in done.stdout


def test_the_model_array_is_the_file_and_tests_itself(exported):
    Path("main.c").write_text("""
#include <stdio.h>
#include "tiny.h"
int main(void) {
  static int8_t input[TINY_INPUT_BYTES], zeros[TINY_OUTPUTS];
  tiny_self_test_input(input);
  fwrite(input, 1, sizeof input, stdout);
  fwrite(tiny_self_test_output, 1, TINY_OUTPUTS, stdout);
  fwrite(tiny_model, 1, TINY_MODEL_BYTES, stdout);
  return !tiny_self_test_passes(tiny_self_test_output) || tiny_self_test_passes(zeros) || (uintptr_t)tiny_model % 16;
}""")
    subprocess.run(["cc", "-std=c99", "-Werror", "-I", exported / "c", "main.c", exported / "c/tiny.c"], check=True)
    written = subprocess.run(["./a.out"], check=True, capture_output=True).stdout
    crop = (self_test_input(56).astype(int) - 128).astype(np.int8)
    output = int8_output(Embedder(exported / "tiny.int8.tflite"), self_test_input(56))
    assert written.startswith(crop.tobytes() + output.tobytes())
    model = written[crop.size + output.size :]
    assert (Interpreter(model_content=model).get_signature_runner()(pixels=crop)["embedding"] == output).all()
    header = (exported / "c/tiny.h").read_text()
    assert "(resolver).AddDepthwiseConv2D();" in header and f"TINY_ARENA_BYTES {footprint(model).arena}" in header


class Frame(ctypes.Structure):
    _fields_ = [("data", ctypes.c_void_p), *((name, ctypes.c_int) for name in ("width", "height", "stride", "format"))]


class Verdict(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_int) for name in ("same", "too_crowded", "view")),
        *((name, ctypes.c_float) for name in ("cosine", "threshold")),
    ]


class Gallery(ctypes.Structure):
    _fields_ = [("views", ctypes.c_void_p), ("count", ctypes.c_int), ("resemblance", ctypes.c_float)]


def pointer(array):
    return array.ctypes.data_as(ctypes.c_void_p)


def library(name):
    write_files(Path(), write_c(shipped(name)))
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "facelet_kit.c", "facelet_constants.c", "-lm"], check=True)
    kit = ctypes.CDLL(str(Path("a.out").absolute()))
    kit.facelet_compare.restype = kit.facelet_search.restype = Verdict
    kit.facelet_gallery_of.restype = Gallery
    return kit


def faces_of(kit, outputs):
    faces = np.empty((len(outputs), outputs.shape[1] + 3), np.float32)
    for output, face in zip(outputs, faces, strict=True):
        kit.facelet_face_of_output(pointer(output), pointer(face))
    return faces


@pytest.mark.parametrize("name", ["facelet_s", "facelet_xs"])
def test_real_photos_give_the_runtimes_embeddings_and_verdicts(name):
    needs_detector()
    kit, embedder, detector = library(name), Embedder(shipped(name)), YuNet()
    archive, ours, theirs = zipfile.ZipFile(sample("lfw/lfw-250.zip")), [], []
    for number, file in enumerate(archive.namelist()[:48]):
        photo = decode(archive.read(file))
        landmarks, scale, kind = find_subject(detector, photo)[0].landmarks, (1, 2, 0.5, 3.3)[number % 4], number % 3
        photo, landmarks = cv2.resize(photo, None, fx=scale, fy=scale), np.float32(landmarks * scale)
        stored = [photo, cv2.cvtColor(photo, cv2.COLOR_RGB2BGR565), cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)][kind]
        seen = [photo, through_rgb565(photo), np.atleast_3d(stored)[..., :1].repeat(3, 2)][kind]
        frame = Frame(pointer(stored), *photo.shape[1::-1], stored.strides[0], (0, 1, 3)[kind])
        tensor = np.empty((1, *embedder.shape), np.int8)
        assert kit.facelet_input(ctypes.byref(frame), pointer(np.ascontiguousarray(landmarks)), pointer(tensor))
        ours.append(int8_output(embedder, tensor.view(np.uint8) ^ 0x80)[0])
        theirs.append(embedder.embed([align(seen, landmarks)])[0])
    faces = faces_of(kit, np.array(ours))
    cosines = (faces[:, :-3] * theirs).sum(1)
    assert cosines.min() >= 0.999
    pairs = np.transpose(np.triu_indices(len(faces), 1))
    in_c = [kit.facelet_compare(pointer(faces[a]), pointer(faces[b]), ctypes.c_float(1e-3)).same for a, b in pairs]
    assert in_c == [embedder.matcher.compare(theirs[a], theirs[b]).same for a, b in pairs] and 30 < sum(in_c) < 100


@pytest.mark.parametrize(
    ("photos", "views"), [("celeba/dev.zip", 5), ("celeba/dev.zip", 400), ("diverse/dev-pose.zip", 150)]
)
def test_searches_of_real_galleries_agree(photos, views):
    """Studio photos resemble each other, so that gallery raises its thresholds."""
    kit, embedder, people = (
        library("facelet_xs"),
        Embedder(shipped("facelet_xs")),
        open_faces(str(real("FACELET_DATA", photos))),
    )
    chosen = np.random.default_rng(0).permutation(len(people))[: views + 150]
    faces = faces_of(kit, int8_output(embedder, people.take(chosen)))
    vectors, owners = unit(faces[:, :-3]), people.labels[chosen[:views]].astype(np.int32)
    lineup = Lineup(embedder.matcher, vectors[:views], owners.tolist())
    gallery = kit.facelet_gallery_of(pointer(faces), pointer(owners), views)
    assert gallery.resemblance == pytest.approx(lineup.resemblance, abs=1e-4)
    assert "pose" not in photos or lineup.resemblance > 0
    for tries, (face, vector) in enumerate(zip(faces[views:], vectors[views:], strict=True)):
        found = kit.facelet_search(ctypes.byref(gallery), pointer(face), ctypes.c_float(0.01), 1 + tries % 3)
        view, verdict = lineup.search(vector, 0.01, 1 + tries % 3)
        assert (found.same, found.too_crowded) == (verdict.same, bool(verdict.problem))
        assert verdict.problem or (found.view, found.threshold) == (view, pytest.approx(verdict.threshold, abs=1e-4))
