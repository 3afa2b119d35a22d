import csv
import functools
import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

from facelet.data.datasets import open_faces
from facelet.data.formats import open_source
from facelet.data.pack import Pack
from facelet.data.prepare import Preparation, prepare
from facelet.data.synthetic import draw_face
from facelet.runtime import FaceletError
from helpers import encoded, people_files, write_files


@pytest.fixture
def photos(tmp_path):
    return write_files(tmp_path / "photos", people_files(pictures=40))


def test_both_storages_hold_the_photos(photos, tmp_path):
    packs = [
        prepare(open_source(photos), tmp_path / kind, Preparation(storage=kind)) for kind in ("decoded", "encoded")
    ]
    for pack, tolerance in zip(packs, (0, 3), strict=True):
        row = [pack.key(row) for row in range(120)].index("bo/7.png")
        assert pack.people[pack.labels[row]] == "bo"
        assert np.abs(pack.take(np.array([row]))[0].astype(int) - draw_face(1, 7)).mean() <= tolerance
    assert (tmp_path / "encoded/crops.bin").stat().st_size < (tmp_path / "decoded/crops.bin").stat().st_size / 4


def test_a_set_too_large_for_memory_is_stored_encoded(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**20))
    assert not prepare(open_source(photos), tmp_path / "pack").decoded


def test_a_killed_job_resumes_to_the_same_pack(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)  # with many cores, every chunk would be in flight at the kill
    source, read = open_source(photos), []

    def reading(row, stop=None):
        if row == stop:
            raise KeyboardInterrupt
        read.append(row)
        return (photos / source.key(row)).read_bytes()

    source.read = functools.partial(reading, stop=118)
    with pytest.raises(KeyboardInterrupt):
        prepare(source, tmp_path / "pack")
    assert not (tmp_path / "pack").exists()
    for file in (tmp_path / ".pack.partial").iterdir():  # as a kill in the middle of a write leaves them
        file.write_bytes(file.read_bytes() + b'{"leng')
    source.read, read[:] = reading, []
    resumed = prepare(source, tmp_path / "pack")
    assert read[-1] == 119 and len(set(read)) < 60  # a sample, and the last few chunks
    assert resumed.fingerprint == prepare(open_source(photos), tmp_path / "whole").fingerprint
    assert (tmp_path / "pack/crops.bin").read_bytes() == (tmp_path / "whole/crops.bin").read_bytes()


def test_a_kill_leaves_no_worker_holding_the_lock(tmp_path):
    photos = write_files(tmp_path / "photos", people_files(pictures=70))
    program = """
import os, signal
from facelet.cli import run
from facelet.data.prepare import _Job
note = _Job._note
_Job._note = lambda job, entry: os.kill(os.getpid(), signal.SIGKILL) if job.lengths else note(job, entry)
run("prepare")
"""
    assert subprocess.run([sys.executable, "-c", program, photos, "--out", "pack"]).returncode == -9
    FileLock(".pack.lock").acquire(timeout=20).lock.release()
    assert len(prepare(open_source(photos), tmp_path / "pack")) == 210


def test_skipped_files_are_listed_with_reasons_as_text(photos, facelet):
    write_files(
        photos, {"=cmd/cut.jpg": encoded(draw_face(0, 0), "JPEG")[:700], "bo/phone.HEIC": b"x", "loose.png": b"x"}
    )
    (photos / "cy/gone.png").symlink_to("nowhere")
    facts = json.loads(facelet("prepare", photos, "--out", "pack", "--json"))
    assert (facts["images"], facts["identities"], facts["skipped"]) == (120, 3, 4)
    with open("pack/skipped.csv") as file:
        reasons = dict(csv.reader(file))
    assert set(reasons) == {"file", "'=cmd/cut.jpg", "bo/phone.HEIC", "loose.png", "cy/gone.png"}
    assert "runcated" in reasons["'=cmd/cut.jpg"]


def test_a_changed_source_is_noticed_and_a_touched_one_is_the_same_data(photos):
    before = open_faces(photos).fingerprint
    os.utime(photos / "ann/0.png", (1, 1))
    assert open_faces(photos).fingerprint == before
    (photos / "ann/0.png").write_bytes(encoded(draw_face(9, 9)))
    assert (open_faces(photos).take(np.arange(1))[0] == draw_face(9, 9)).all()


def test_nothing_of_the_users_is_overwritten(photos, tmp_path, facelet):
    assert "is not a pack" in facelet.fails("prepare", photos, "--out", photos / "ann")
    facelet("prepare", write_files(tmp_path / "other", people_files()), "--out", "pack")
    assert "is a pack of" in facelet.fails("prepare", photos, "--out", "pack")
    assert len(Pack(tmp_path / "pack")) == 6 and len(list(photos.glob("ann/*"))) == 40


def test_a_full_disk_is_found_first(photos, facelet, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "GB free" in facelet.fails("prepare", photos, "--out", "pack")


def test_a_cut_pack_names_its_record(photos, tmp_path):
    prepare(open_source(photos), tmp_path / "pack")
    os.truncate(tmp_path / "pack/crops.bin", 112 * 112 * 3 * 5 + 9)
    with pytest.raises(FaceletError, match=r"crops\.bin is cut short in record 5"):
        Pack(tmp_path / "pack")


def test_other_sizes_are_never_stretched(tmp_path, facelet):
    photos = write_files(tmp_path / "photos", {"ann/0.png": encoded(draw_face(0, 0)[:64, :64])})
    assert "64x64" in facelet.fails("prepare", photos, "--out", "pack", "--align", "none")


def test_inspect_counts_and_draws(photos, facelet):
    facelet("prepare", photos, "--out", "pack")
    for path in (photos, "pack"):
        facts = json.loads(facelet("inspect", path, "--json", "--sheet", "sheet.png"))
        assert (facts["images"], facts["identities"], facts["images_per_identity"]["median"]) == (120, 3, 40)
        assert (np.asarray(Image.open("sheet.png"))[16:128, :112] == draw_face(0, 0)).all()


def test_lfw_is_downloaded_and_checked(tmp_path, facelet, monkeypatch):
    files = {"pairs.txt": b"pairs", "lfw.tgz": b"photos"}
    monkeypatch.setattr(
        "facelet.data.download.LFW", {name: ("", hashlib.sha256(data).hexdigest()) for name, data in files.items()}
    )
    monkeypatch.setenv("FACELET_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    served = write_files(tmp_path / "served", {"pairs.txt": b"pairs"})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = ("download", "lfw", "--mirror", f"http://127.0.0.1:{server.server_port}")
        assert "404" in facelet.fails(*command)
        write_files(served, {"lfw.tgz": b"pho"})
        assert "SHA-256 is wrong" in facelet.fails(*command)
        assert os.listdir(tmp_path / "data/lfw") == ["pairs.txt"]
        write_files(served, files)
        facelet(*command)
        server.shutdown()
    assert (tmp_path / "data/lfw/lfw.tgz").read_bytes() == b"photos"
