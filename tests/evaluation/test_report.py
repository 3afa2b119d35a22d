import copy
import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from facelet.api import evaluate, table
from facelet.evaluation.formats import Table, latex, markdown
from facelet.evaluation.plots import pareto_front
from facelet.evaluation.results import read_results
from facelet.report.paired import mcnemar
from facelet.report.tables import accuracy_table
from helpers import ROOT, people_files, write_files

NASTY = r"=1+<script>alert(1)</script> $\input{x}$ | 50%_#&"


@pytest.fixture(scope="module")
def results(exported, tmp_path_factory):
    models, suites = (
        [str(exported / "tiny.int8.onnx"), "eigenfaces"],
        ["synthetic", "synthetic@dark", "synthetic@distance", "synthetic@identify"],
    )
    found = evaluate(models, suite=suites, out=tmp_path_factory.mktemp("results"), probes=40, seconds=0.02)
    return [json.loads(result.path.read_text()) for result in found]


def stored(results):
    write_files(Path("results"), {f"{number}.json": json.dumps(result) for number, result in enumerate(results)})
    return read_results(Path("results"))


def test_splits_get_harder_and_a_baseline_gets_a_fitted_threshold(results):
    ours, baseline = (result["suites"] for result in results)
    assert ours["synthetic"]["accuracy"] > ours["synthetic@dark"]["accuracy"] and baseline["synthetic"]["accuracy"] > 60
    assert [each["synthetic@distance"]["threshold"]["from"] for each in (ours, baseline)] == [
        "the file",
        "other synthetic people",
    ]
    galleries = ours["synthetic@identify"]["galleries"]
    assert (
        galleries["2"]["rank1"] > galleries["100"]["rank1"]
        and galleries["2"]["strangers_accepted"] < galleries["100"]["strangers_accepted"]
    )


def test_a_name_stays_text_in_every_format(results, facelet):
    renamed = copy.deepcopy(results)
    renamed[0]["model"] |= {"name": NASTY, "synthetic": False}
    stored(renamed)
    facelet("table")
    page = Path("report/report.html").read_text()
    assert (
        "<script" not in page
        and "&lt;script&gt;" in page
        and "http" not in re.sub(r"http-equiv|base64,[\w+/=]+", "", page)
    )
    assert page.count("data:image/png") == 3 and "image/jpeg" not in page
    with open("report/accuracy_and_latency.csv") as file:
        row = next(csv.DictReader(file))
    assert row["Model"] == f"'{NASTY}" and float(row["Synthetic pairs"]) == pytest.approx(
        results[0]["suites"]["synthetic"]["accuracy"], abs=0.01
    )
    assert (
        r"\$\textbackslash{}input\{x\}\$ \textbar{} 50\%\_\#\&" in Path("report/accuracy_and_latency.tex").read_text()
    )
    assert markdown(Table("", ["a"], [["x|<b>[y](z)\n_i_ a_b"]])).splitlines()[2] == r"| x\|\<b\>\[y\](z) \_i\_ a_b |"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(results):
    tables = latex(accuracy_table(stored(results))) + latex(Table("", ["[a]"], [[NASTY], ["[b]"], ["*c"]]))
    Path("page.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}"
    )
    assert (
        subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "page.tex"], capture_output=True).returncode
        == 0
    )


def test_photos_come_only_on_request(results, facelet):
    stored(results)
    printed = facelet("table", "worst=synthetic@dark", "against=eigenfaces")
    assert Path("report/report.html").read_text().count("data:image/jpeg") == 24 and "Paired tests" in printed
    assert "image/jpeg" not in (ROOT / "eval/report.html").read_text()


def test_other_devices_and_other_images_get_their_own_columns(results):
    first, second = copy.deepcopy(results)
    second["latency"] = {"Board, 1 thread": {"median_ms": 7.0}}
    second["suites"]["synthetic"]["images_sha256"] = "other"
    found = accuracy_table(stored([first, second]))
    for start in ("ms, ", "Synthetic pairs (data"):
        columns = [place for place, title in enumerate(found.header) if title.startswith(start)]
        assert [[bool(row[place]) for place in columns] for row in found.rows] == [[True, False], [False, True]]


def test_the_paired_test_is_the_exact_binomial():
    assert mcnemar("0 1 2 3 4 5 6 9", "8 9") == (7, 1, pytest.approx(2 * 9 / 256))
    assert mcnemar("", "") == (0, 0, 1)


def test_the_pareto_front():
    assert pareto_front([(2, 90), (1, 91), (3, 95), (3, 94), (4, 95), (0.5, 80)]) == [(0.5, 80), (1, 91), (3, 95)]


def test_the_report_leads_with_one_full_row_a_model():
    report = table(ROOT / "eval/results")
    first = next(iter(report.by_title.values()))
    names = {result.model.name for result in read_results(ROOT / "eval/results")}
    assert sorted(row[0] for row in first.rows) == sorted(names) and all(map(all, first.rows))
    labels = {text.get_text() for text in report.plots[first.title].axes[0].texts}
    assert labels >= names - {"eigenfaces"}


def test_a_suite_of_folders_gets_a_paired_test(exported):
    photos = write_files(Path("people"), people_files([f"p{n}" for n in range(30)], 4))
    results = evaluate(
        [exported / "tiny.float.onnx", exported / "tiny.float.tflite", "facelet_xs"], suite=photos, seconds=0
    )
    paired = table(results, against="tiny.float.onnx").by_title["Paired tests"]
    rows = {(row[0], row[1]): dict(zip(paired.header, row, strict=True)) for row in paired.rows}
    twin = rows["tiny (synthetic)", "float TFLite"]
    assert (twin["95% interval"], twin["Differs"]) == ("+0.00 to +0.00", "no")
    other = rows["facelet_xs", "int8 ONNX"]
    low, high = map(float, other["95% interval"].split(" to "))
    assert low < float(other["Points"]) < high
