"""ONNX Runtime and LiteRT behind one interface. Each is imported only when a file needs it."""

from abc import ABC, abstractmethod
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from facelet.runtime.errors import FaceletError, first_line, require
from facelet.runtime.metadata import KEY

Floats = NDArray[np.float32]

MAX_MODEL_BYTES = 2**31 - 1  # what a flatbuffer or protobuf can hold


class Engine(ABC):
    name: str
    size: int
    metadata: str | None
    batch: int
    """Most images in one `invoke`."""

    @abstractmethod
    def prepare(self, images: NDArray[Any]) -> NDArray[Any]:
        """NHWC values in the model's own units, as its input tensor."""

    @abstractmethod
    def invoke(self, tensor: NDArray[Any]) -> Floats:
        """Raw output rows. This call is what latency figures time."""


class OnnxEngine(Engine):
    def __init__(self, content: bytes, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # failures reach the caller as exceptions
        self.session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self.name = f"ONNX Runtime {onnxruntime.__version__}"
        self.metadata = self.session.get_modelmeta().custom_metadata_map.get(KEY)
        tensor = self.session.get_inputs()[0]
        self._input, self._outputs = tensor.name, [self.session.get_outputs()[0].name]
        self.size, self._planar = _input_layout(tensor.shape)
        # Larger batches fall out of the cache and run slower.
        self.batch = 1 if isinstance(tensor.shape[0], int) else threads

    def prepare(self, images: NDArray[Any]) -> Floats:
        return np.ascontiguousarray(images.transpose(0, 3, 1, 2) if self._planar else images, np.float32)

    def invoke(self, tensor: NDArray[Any]) -> Floats:
        output: Floats = self.session.run(self._outputs, {self._input: tensor})[0]
        return output.reshape(len(tensor), -1)


class TfliteEngine(Engine):
    batch = 1

    def __init__(self, content: bytes, threads: int) -> None:
        from ai_edge_litert.interpreter import Interpreter
        from ai_edge_litert.schema_py_generated import Model

        self.interpreter = Interpreter(model_content=content, num_threads=threads)
        self.interpreter.allocate_tensors()
        self.name = f"LiteRT {version('ai-edge-litert')}"
        model = Model.GetRootAs(content)
        buffers = {model.Metadata(i).Name(): model.Metadata(i).Buffer() for i in range(model.MetadataLength())}
        ours = buffers.get(KEY.encode())
        self.metadata = None if ours is None else model.Buffers(ours).DataAsNumpy().tobytes().decode()
        self._input, self._output = self.interpreter.get_input_details()[0], self.interpreter.get_output_details()[0]
        self.size, self._planar = _input_layout(self._input["shape"].tolist())

    def prepare(self, images: NDArray[Any]) -> NDArray[Any]:
        dtype, (scale, zero) = self._input["dtype"], self._input["quantization"]
        if images.dtype == np.uint8 and (scale, zero) == (1, -128):
            images = (images ^ 0x80).view(np.int8)  # pixel - 128
        elif scale:
            images = np.clip(np.rint(images / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.ascontiguousarray(images.transpose(0, 3, 1, 2) if self._planar else images, dtype)

    def invoke(self, tensor: NDArray[Any]) -> Floats:
        self.interpreter.set_tensor(self._input["index"], tensor)
        self.interpreter.invoke()
        output: Floats = self.interpreter.get_tensor(self._output["index"]).astype(np.float32).reshape(1, -1)
        scale, zero = self._output["quantization"]
        return (output - zero) * scale if scale else output


def _input_layout(shape: list[Any]) -> tuple[int, bool]:
    """The side of a square RGB input, and whether its channels come first."""
    match shape:
        case [_, 3, int(height), int(width)] if height == width:
            return height, True
        case [_, int(height), int(width), 3] if height == width:
            return height, False
    raise FaceletError(f"its input has shape {shape}, not that of a square RGB picture")


ENGINES: dict[str, type[OnnxEngine | TfliteEngine]] = {".onnx": OnnxEngine, ".tflite": TfliteEngine}


def open_engine(path: Path, threads: int = 1) -> Engine:
    require(path.exists(), f"{path} does not exist")
    require(path.is_file() and path.suffix.lower() in ENGINES, f"{path} is not an .onnx or .tflite file")
    require(path.stat().st_size <= MAX_MODEL_BYTES, f"{path} is over the limit of 2 GiB for a model")
    require(threads >= 1, f"threads must be at least 1, not {threads}")
    try:
        # From bytes, so that a model cannot name other files as its weights.
        return ENGINES[path.suffix.lower()](path.read_bytes(), threads)
    except ImportError:
        raise
    except Exception as error:  # the engines' exceptions share no base class
        raise FaceletError(f"{path} cannot be loaded: {first_line(error)}") from None
