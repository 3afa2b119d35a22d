"""An int8 TFLite file as C source for a microcontroller, with its op list, arena size and self-test vectors."""

import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jinja2 import Template

from facelet.device.footprint import arena_estimate, operators
from facelet.runtime.embedder import SELF_TEST_COSINE, Embedder
from facelet.runtime.engines import TfliteEngine
from facelet.runtime.metadata import self_test_input

_HEADER = Template(
    """\
/* {{ name }}: an int8 face embedder for TensorFlow Lite Micro, written by facelet. */
#ifndef {{ NAME }}_H
#define {{ NAME }}_H

#include <stdint.h>

/* Input: an aligned crop, row by row, RGB, each value pixel - 128. */
#define {{ NAME }}_SIZE {{ size }}
#define {{ NAME }}_INPUT_BYTES {{ size * size * 3 }}
/* Output: subtract the zero point, then scale the vector to length one. A dot product is then the cosine. */
#define {{ NAME }}_OUTPUTS {{ outputs }}
#define {{ NAME }}_OUTPUT_ZERO_POINT ({{ zero }})
{% for rate, cosine in thresholds -%}
#define {{ NAME }}_THRESHOLD_FAR_{{ rate }} ({{ "%.6f"|format(cosine) }}f)
{% endfor %}
#define {{ NAME }}_MODEL_BYTES {{ length }}
/* An estimate for the reference kernels. Optimized kernels add scratch buffers: check arena_used_bytes(). */
#define {{ NAME }}_ARENA_BYTES {{ arena }}

/* For a tflite::MicroMutableOpResolver<{{ NAME }}_OP_COUNT>. */
#define {{ NAME }}_OP_COUNT {{ ops|length }}
#define {{ NAME }}_ADD_OPS(resolver) do { {% for op in ops %}(resolver).Add{{ op }}(); {% endfor %}} while (0)

#ifdef __cplusplus
extern "C" {
#endif

extern const uint8_t {{ name }}_model[{{ NAME }}_MODEL_BYTES];

/* Fill the input tensor, invoke, then pass the output tensor: 1 if it is right, 0 if not. */
void {{ name }}_self_test_input(int8_t *input);
int {{ name }}_self_test_passes(const int8_t *output);
extern const int8_t {{ name }}_self_test_output[{{ NAME }}_OUTPUTS];

#ifdef __cplusplus
}
#endif

#endif
""",
    keep_trailing_newline=True,
)

_SOURCE = Template(
    """\
/* Written by facelet. C11. */
#include "{{ name }}.h"

_Alignas(16) const uint8_t {{ name }}_model[{{ NAME }}_MODEL_BYTES] = {
{{ model }}
};

const int8_t {{ name }}_self_test_output[{{ NAME }}_OUTPUTS] = {
{{ expected }}
};

/* Computed rather than stored, to spare flash. */
void {{ name }}_self_test_input(int8_t *input) {
  for (int32_t y = 0; y < 112; y += 112 / {{ NAME }}_SIZE) {
    for (int32_t x = 0; x < 112; x += 112 / {{ NAME }}_SIZE) {
      const int32_t waves[3] = {7 * x + 2 * y, x * y / 9 + 3 * y, 13 * y - 4 * x + 510};
      for (int channel = 0; channel < 3; channel++) {
        const int32_t wave = waves[channel] % 510 - 255;
        *input++ = (int8_t)((wave < 0 ? -wave : wave) - 128);
      }
    }
  }
}

/* Kernels may round a step apart, so this asks for a cosine of {{ cosine }}, not for equal bytes. */
int {{ name }}_self_test_passes(const int8_t *output) {
  float dot = 0, own = 0, stored = 0;
  for (int i = 0; i < {{ NAME }}_OUTPUTS; i++) {
    const float a = (float)(output[i] - {{ NAME }}_OUTPUT_ZERO_POINT);
    const float b = (float)({{ name }}_self_test_output[i] - {{ NAME }}_OUTPUT_ZERO_POINT);
    dot += a * b;
    own += a * a;
    stored += b * b;
  }
  return dot > 0 && dot * dot >= {{ cosine }}f * {{ cosine }}f * own * stored;
}
""",
    keep_trailing_newline=True,
)


def _array(values: Iterable[int]) -> str:
    numbers = list(map(str, values))
    return textwrap.indent(",\n".join(",".join(numbers[i : i + 28]) for i in range(0, len(numbers), 28)), "  ")


def c_name(name: str) -> str:
    return re.sub(r"^(?=[\d_])", "model_", re.sub(r"[^A-Za-z0-9]", "_", name)).lower()


def write_c(path: Path) -> dict[str, str]:
    """The header and the source, by file name."""
    embedder, content = Embedder(path), path.read_bytes()
    assert embedder.metadata and isinstance(embedder.engine, TfliteEngine)
    name = c_name(embedder.metadata.name)
    scale, zero = embedder.engine.output["quantization"]
    fields = {
        "name": name,
        "NAME": name.upper(),
        "size": embedder.size,
        "outputs": embedder.dimensions,
        "zero": zero,
        "thresholds": [(f"1E{round(-np.log10(t.far))}", t.cosine) for t in embedder.metadata.thresholds],
        "length": len(content),
        "arena": arena_estimate(content),
        "ops": [op.title().replace("_", "") for op in dict.fromkeys(operators(content))],
        "model": _array(content),
        "expected": _array(np.rint(embedder.raw(self_test_input(embedder.size))[0] / scale + zero).astype(int)),
        "cosine": SELF_TEST_COSINE["int8"],
    }
    return {f"{name}.h": _HEADER.render(fields), f"{name}.c": _SOURCE.render(fields)}
