"""What a suite costs beyond the engine's own time, and the memory of scoring all pairs."""

import time
import tracemalloc
from dataclasses import replace
from typing import Any

import numpy as np

from facelet.evaluation.embeddings import Embeddings
from facelet.evaluation.metrics import all_pairs
from facelet.evaluation.models import Model, open_model
from facelet.evaluation.scoring import score
from facelet.evaluation.suites import open_suite
from facelet.evaluation.thresholds import fit_thresholds
from facelet.evaluation.trial import Trial
from facelet.runtime.embedder import unit
from facelet.runtime.probe import processor


def bench_evaluate(model_name: str, suite_name: str, scale: float) -> dict[str, Any]:
    suite = open_suite(suite_name)
    (model, *_) = open_model(model_name)
    assert model.embedder
    inside = [0.0]
    engine = model.embedder.engine
    invoke = engine.invoke

    def timed(tensor: np.ndarray) -> Any:
        start = time.perf_counter()
        output = invoke(tensor)
        inside[0] += time.perf_counter() - start
        return output

    def seconds(scored: Model) -> float:
        start = time.perf_counter()
        score(Trial(Embeddings(scored), suite))
        return time.perf_counter() - start

    on_all_cores = seconds(model)
    engine.invoke = timed  # type: ignore[method-assign]
    total = seconds(replace(model, raw=model.embedder.raw))

    count = round(20_000 * min(scale, 5))
    random = np.random.default_rng(0)
    labels = np.arange(count) // 10
    vectors = unit(random.normal(size=(labels[-1] + 1, 512))[labels] + random.normal(size=(count, 512)))
    tracemalloc.start()
    start = time.perf_counter()
    fit_thresholds(all_pairs(vectors, labels))
    pairs = {
        "images": count,
        "seconds": round(time.perf_counter() - start, 1),
        "peak_megabytes": round(tracemalloc.get_traced_memory()[1] / 1e6),
    }
    tracemalloc.stop()
    timing = {
        "engine_seconds": round(inside[0], 2),
        "suite_seconds": round(total, 2),
        "overhead": round(total / inside[0] - 1, 3),
        "suite_seconds_on_all_cores": round(on_all_cores, 2),
    }
    return {
        "model": model.label,
        "suite": suite.name,
        "device": processor(),
        **timing,
        "all_pairs_of_random_vectors": pairs,
    }
