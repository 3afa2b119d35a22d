import numpy as np

from facelet.device.footprint import operators
from facelet.export.files import WEIGHT_LIMITS, WRITERS
from facelet.export.fold import fold, fold_for_int8
from facelet.export.quantize import quantize, simulated
from facelet.export.trace import trace
from facelet.models.inference import as_tensor
from facelet.runtime.embedder import unit
from facelet.runtime.engines import ENGINES
from facelet.runtime.shapes import fit
from helpers import drawn

CROPS = drawn(16)


def run(kind, graph, model):
    engine = ENGINES[f".{kind}"](WRITERS[kind](graph, model, ""), 1)
    return np.concatenate([engine.invoke(engine.prepare(crop[None])) for crop in fit(CROPS, graph.input)]), engine


def assert_all_files_compute(network, size, most_error=0.5, normalised=False):
    """Against PyTorch's own result. Gives the ops of the int8 TFLite file."""
    scaled = unit if normalised else np.asarray
    expected, traced = network(as_tensor(CROPS, size).contiguous()).detach().numpy(), trace(network, size)
    largest = np.abs(expected).max()
    quantized = quantize(fold_for_int8(traced), CROPS, WEIGHT_LIMITS)
    np.testing.assert_allclose(scaled(quantized.graph.run(as_tensor(CROPS, size))), expected, atol=2e-3 * largest)
    for kind, model in quantized.formats.items():
        np.testing.assert_allclose(scaled(run(kind, fold(traced), None)[0]), expected, atol=1e-3 * largest)
        outputs, engine = run(kind, quantized.graph, model)
        # Random deep networks amplify rounding. So the bound is on the error, as a multiple of what rounding explains.
        rounding = np.linalg.norm(scaled(simulated(quantized.graph, model, CROPS)) - expected)
        assert np.linalg.norm(scaled(outputs) - expected) < 1.25 * rounding < most_error * np.linalg.norm(expected)
        delegation = engine.delegation()
        assert (delegation["left"], delegation.get("parts", 1)) == ([], 1)
    return operators(WRITERS["tflite"](quantized.graph, quantized.formats["tflite"], ""))
