"""ONNX Runtime and LiteRT behind one interface. Each is imported only when a file needs it."""

import contextlib
import json
import os
import re
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from facelet.runtime.errors import FaceletError, first_line, require
from facelet.runtime.metadata import KEY

Floats = NDArray[np.float32]

MAX_MODEL_BYTES = 2**31 - 1  # what a flatbuffer or protobuf can hold
MAX_THREADS = 256
_ONNX_PLUMBING = ("QuantizeLinear", "DequantizeLinear", "Transpose", "Flatten", "ReorderInput", "ReorderOutput")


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
        """Raw output rows."""

    @abstractmethod
    def is_integer(self) -> bool: ...

    @abstractmethod
    def delegation(self) -> dict[str, Any]:
        """How many `ops` there are, how many are `delegated` to fast kernels, and the kinds that are `left`."""


def _session(content: bytes, folder: Path | None, **settings: object) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    for name, value in (settings | {"log_severity_level": 4}).items():  # failures reach the caller as exceptions
        setattr(options, name, value)
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """LiteRT announces its delegate on standard error, and has no setting to stop it."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


class OnnxEngine(Engine):
    def __init__(self, content: bytes, threads: int, folder: Path | None = None) -> None:
        """`folder` holds the model's external weights."""
        self._content, self._folder = content, folder
        self.session = _session(content, folder, intra_op_num_threads=threads)
        self.name = f"ONNX Runtime {sys.modules['onnxruntime'].__version__}"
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

    def is_integer(self) -> bool:
        return b"QuantizeLinear" in self._content

    def delegation(self) -> dict[str, Any]:
        """From a profile of one run. In an int8 file, the fast kernels are the integer ones."""
        with tempfile.TemporaryDirectory() as scratch:
            session = _session(
                self._content, self._folder, enable_profiling=True, profile_file_prefix=str(Path(scratch, "profile"))
            )
            session.run(None, {self._input: self.prepare(np.zeros((1, self.size, self.size, 3), np.uint8))})
            events = json.loads(Path(session.end_profiling()).read_bytes())
        kernels = [event["args"]["op_name"] for event in events if event["name"].endswith("_kernel_time")]
        kernels = [kernel for kernel in kernels if kernel not in _ONNX_PLUMBING]
        integer = any(kernel.startswith("QLinear") for kernel in kernels)
        left = [kernel for kernel in kernels if integer and not kernel.startswith("QLinear")]
        name = "integer kernels" if integer else "float kernels"
        return {"delegate": name, "ops": len(kernels), "delegated": len(kernels) - len(left), "left": sorted(set(left))}


class TfliteEngine(Engine):
    batch = 1

    def __init__(self, content: bytes, threads: int, *, reference_kernels: bool = False) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType
        from ai_edge_litert.schema_py_generated import Model

        kernels = OpResolverType.BUILTIN_REF if reference_kernels else OpResolverType.AUTO
        self.interpreter = Interpreter(
            model_content=content, num_threads=threads, experimental_op_resolver_type=kernels
        )
        with _quiet():
            self.interpreter.allocate_tensors()
        self.name = f"LiteRT {version('ai-edge-litert')}"
        model = Model.GetRootAs(content)
        buffers = {model.Metadata(i).Name(): model.Metadata(i).Buffer() for i in range(model.MetadataLength())}
        ours = buffers.get(KEY.encode())
        self.metadata = None if ours is None else bytes(model.Buffers(ours).DataAsNumpy()).decode()
        self.input, self.output = self.interpreter.get_input_details()[0], self.interpreter.get_output_details()[0]
        self.size, self._planar = _input_layout(self.input["shape"].tolist())

    def prepare(self, images: NDArray[Any]) -> NDArray[Any]:
        dtype, (scale, zero) = self.input["dtype"], self.input["quantization"]
        if images.dtype == np.uint8 and (scale, zero) == (1, -128):
            images = (images ^ 0x80).view(np.int8)  # pixel - 128
        elif scale:
            images = np.clip(np.rint(images / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.ascontiguousarray(images.transpose(0, 3, 1, 2) if self._planar else images, dtype)

    def invoke(self, tensor: NDArray[Any]) -> Floats:
        self.interpreter.set_tensor(self.input["index"], tensor)
        self.interpreter.invoke()
        return self.real(self.interpreter.get_tensor(self.output["index"]))

    def real(self, tensor: NDArray[Any]) -> Floats:
        """An output tensor as one row of real values."""
        output = tensor.astype(np.float32).reshape(1, -1)
        scale, zero = self.output["quantization"]
        return (output - zero) * scale if scale else output

    def is_integer(self) -> bool:
        return any(tensor["quantization"][0] for tensor in self.interpreter.get_tensor_details())

    def delegation(self) -> dict[str, Any]:
        nodes = self.interpreter._get_ops_details()
        parts = [node for node in nodes if node["op_name"] == "DELEGATE"]
        left = {int(node["outputs"][0]): node for node in nodes if node["op_name"] != "DELEGATE"}
        ops = len(left)
        for part in parts:  # a part holds the ops between its inputs and its outputs
            tensors = list(part["outputs"])
            while tensors:
                if (tensor := tensors.pop()) in left and tensor not in part["inputs"]:
                    tensors.extend(left.pop(tensor)["inputs"])
        kinds = sorted({node["op_name"] for node in left.values()})
        return {"delegate": "XNNPACK", "ops": ops, "delegated": ops - len(left), "left": kinds, "parts": len(parts)}


def _input_layout(shape: list[Any]) -> tuple[int, bool]:
    """The side of a square RGB input, and whether its channels come first."""
    match shape:
        case [_, 3, int(height), int(width)] if height == width:
            return height, True
        case [_, int(height), int(width), 3] if height == width:
            return height, False
    raise FaceletError(f"its input has shape {shape}, not that of a square RGB picture")


ENGINES: dict[str, type[OnnxEngine | TfliteEngine]] = {".onnx": OnnxEngine, ".tflite": TfliteEngine}


def external_weights(path: Path) -> list[Path]:
    """The files in which an ONNX model keeps its weights. It may name none outside its own folder."""
    if path.suffix.lower() != ".onnx":
        return []
    content = path.read_bytes()
    entries = re.finditer(rb"\x0a\x08location\x12(.)", content, re.DOTALL)  # a protobuf pair of key and value
    names = {os.fsdecode(content[entry.end() : entry.end() + entry[1][0]]) for entry in entries}
    files = [path.parent / name for name in sorted(names)]
    for file in files:
        inside = Path(os.path.abspath(path)).parent in Path(os.path.abspath(file)).parents
        require(inside and os.path.isfile(file), f"{path} keeps weights in {file.name!r}, which is not beside it")
    return files


def open_engine(path: Path, threads: int = 1) -> Engine:
    require(path.exists(), f"{path} does not exist")
    require(path.is_file() and path.suffix.lower() in ENGINES, f"{path} is not an .onnx or .tflite file")
    require(path.stat().st_size <= MAX_MODEL_BYTES, f"{path} is over the limit of 2 GiB for a model")
    require(1 <= threads <= MAX_THREADS, f"threads must be from 1 to {MAX_THREADS}, not {threads}")
    external = external_weights(path)
    try:
        if external:
            return OnnxEngine(path.read_bytes(), threads, path.parent.absolute())
        return ENGINES[path.suffix.lower()](path.read_bytes(), threads)
    except ImportError:
        raise
    except Exception as error:  # the engines' exceptions share no base class
        raise FaceletError(f"{path} cannot be loaded: {first_line(error)}") from None
