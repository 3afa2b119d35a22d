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
from facelet.runtime.signature import InputLayout, input_layout

Floats = NDArray[np.float32]

MAX_MODEL_BYTES = 2**31 - 1  # what a flatbuffer or protobuf can hold
MAX_THREADS = 256
_ONNX_PLUMBING = ("QuantizeLinear", "DequantizeLinear", "Transpose", "Flatten", "ReorderInput", "ReorderOutput")
_ONNX_ANY_TYPE = ("MaxPool", "NhwcMaxPool", "Slice")  # these move integers as they are
_ONNX_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


class Engine(ABC):
    name: str
    layout: InputLayout
    dtype: np.dtype[Any]
    """Of the input tensor."""
    metadata: str | None
    batch: int
    """Most images in one `invoke`."""

    @abstractmethod
    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        """By name, for a `blank` input."""

    @abstractmethod
    def select_output(self, name: str) -> None:
        """Make `invoke` give this output. Until then it gives the first."""

    def blank(self) -> NDArray[Any]:
        """An input tensor of one image, or of as many as the model insists on."""
        return self.prepare(np.zeros((1, *self.layout.shape), np.uint8))

    @abstractmethod
    def prepare(self, images: NDArray[Any]) -> NDArray[Any]:
        """NHWC values in the model's own units, as its input tensor."""

    @abstractmethod
    def invoke(self, tensor: NDArray[Any]) -> Floats:
        """A raw output row for each image in the tensor."""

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


def _as_type(images: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind in "iu" and images.dtype != dtype:
        images = np.clip(np.rint(images), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.ascontiguousarray(images, dtype)


class OnnxEngine(Engine):
    def __init__(self, content: bytes, threads: int, size: str | None = None, *, folder: Path | None = None) -> None:
        """`size` fills in symbolic sizes. `folder` holds the model's external weights."""
        self._content = content
        self._folder = folder
        self.session = _session(content, folder, intra_op_num_threads=threads)
        self.name = f"ONNX Runtime {sys.modules['onnxruntime'].__version__}"
        self.metadata = self.session.get_modelmeta().custom_metadata_map.get(KEY)
        self.layout = input_layout([each.shape for each in self.session.get_inputs()], size)
        (tensor,) = self.session.get_inputs()
        self.dtype = np.dtype(_ONNX_TYPES.get(tensor.type, tensor.type.removeprefix("tensor(").rstrip(")")))
        self._input = tensor.name
        self._outputs = [self.session.get_outputs()[0].name]
        # Larger batches fall out of the cache and run slower. Many files claim any batch, and reshape to one image.
        self.batch = self.layout.batch or (threads if self.metadata else 1)

    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        outputs = self.session.run(None, {self._input: self.blank()})
        return {each.name: np.shape(output) for each, output in zip(self.session.get_outputs(), outputs, strict=True)}

    def select_output(self, name: str) -> None:
        self._outputs = [name]

    def prepare(self, images: NDArray[Any]) -> NDArray[Any]:
        return _as_type(self.layout.arrange(images), self.dtype)

    def invoke(self, tensor: NDArray[Any]) -> Floats:
        output: Floats = self.session.run(self._outputs, {self._input: tensor})[0]
        return output.reshape(len(tensor), -1).astype(np.float32, copy=False)

    def is_integer(self) -> bool:
        return b"QuantizeLinear" in self._content

    def delegation(self) -> dict[str, Any]:
        """From a profile of one run. In an int8 file, the fast kernels are the integer ones."""
        with tempfile.TemporaryDirectory() as scratch:
            session = _session(
                self._content, self._folder, enable_profiling=True, profile_file_prefix=str(Path(scratch, "profile"))
            )
            session.run(None, {self._input: self.blank()})
            events = json.loads(Path(session.end_profiling()).read_bytes())
        kernels = [event["args"]["op_name"] for event in events if event["name"].endswith("_kernel_time")]
        kernels = [kernel for kernel in kernels if kernel not in _ONNX_PLUMBING]
        integer = any(kernel.startswith("QLinear") for kernel in kernels)
        left = [kernel for kernel in kernels if integer and not kernel.startswith(("QLinear", *_ONNX_ANY_TYPE))]
        name = "integer kernels" if integer else "float kernels"
        return {"delegate": name, "ops": len(kernels), "delegated": len(kernels) - len(left), "left": sorted(set(left))}


class TfliteEngine(Engine):
    def __init__(self, content: bytes, threads: int, size: str | None = None, *, reference_kernels: bool = False):
        """`size` fills in symbolic sizes."""
        from ai_edge_litert.interpreter import Interpreter, OpResolverType
        from ai_edge_litert.schema_py_generated import Model

        kernels = OpResolverType.BUILTIN_REF if reference_kernels else OpResolverType.AUTO
        self.interpreter = Interpreter(
            model_content=content, num_threads=threads, experimental_op_resolver_type=kernels
        )
        inputs = self.interpreter.get_input_details()
        self.layout = input_layout([each["shape_signature"].tolist() for each in inputs], size)
        self.batch = self.layout.batch or 1
        self.layout = self.layout._replace(batch=self.batch)
        dimensions = self.layout.arrange(np.empty((1, *self.layout.shape), np.uint8)).shape
        if dimensions != tuple(inputs[0]["shape"]):
            self.interpreter.resize_tensor_input(inputs[0]["index"], dimensions)
        with _quiet():
            self.interpreter.allocate_tensors()
        self.name = f"LiteRT {version('ai-edge-litert')}"
        model = Model.GetRootAs(content)
        buffers = {model.Metadata(i).Name(): model.Metadata(i).Buffer() for i in range(model.MetadataLength())}
        ours = buffers.get(KEY.encode())
        self.metadata = None if ours is None else bytes(model.Buffers(ours).DataAsNumpy()).decode()
        self.input = self.interpreter.get_input_details()[0]
        self.output = self.interpreter.get_output_details()[0]
        self.dtype = np.dtype(self.input["dtype"])

    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        self.invoke(self.blank())  # some shapes are known only after a run
        return {each["name"]: tuple(each["shape"].tolist()) for each in self.interpreter.get_output_details()}

    def select_output(self, name: str) -> None:
        self.output = next(each for each in self.interpreter.get_output_details() if each["name"] == name)

    def prepare(self, images: NDArray[Any]) -> NDArray[Any]:
        scale, zero = self.input["quantization"]
        if images.dtype == np.uint8 and (scale, zero) == (1, -128):
            images = (images ^ 0x80).view(np.int8)  # pixel - 128
        elif scale:
            images = np.rint(images / scale) + zero
        return _as_type(self.layout.arrange(images), self.dtype)

    def invoke(self, tensor: NDArray[Any]) -> Floats:
        self.interpreter.set_tensor(self.input["index"], tensor)
        self.interpreter.invoke()
        return self.real(self.interpreter.get_tensor(self.output["index"]))

    def real(self, tensor: NDArray[Any]) -> Floats:
        """An output tensor as rows of real values."""
        output = tensor.astype(np.float32).reshape(self.batch, -1)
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


def open_engine(path: Path, threads: int = 1, size: str | None = None) -> Engine:
    require(path.exists(), f"{path} does not exist")
    require(path.is_file() and path.suffix.lower() in ENGINES, f"{path} is not an .onnx or .tflite file")
    require(path.stat().st_size <= MAX_MODEL_BYTES, f"{path} is over the limit of 2 GiB for a model")
    require(1 <= threads <= MAX_THREADS, f"threads must be from 1 to {MAX_THREADS}, not {threads}")
    external = external_weights(path)
    try:
        if external:
            return OnnxEngine(path.read_bytes(), threads, size, folder=path.parent.absolute())
        return ENGINES[path.suffix.lower()](path.read_bytes(), threads, size)
    except ImportError:
        package = "onnxruntime" if path.suffix.lower() == ".onnx" else "ai-edge-litert"
        raise FaceletError(f"{path.name} needs {package}, which is not installed: use the other format") from None
    except Exception as error:  # the engines' exceptions share no base class
        raise FaceletError(f"{path} cannot be loaded: {first_line(error)}") from None
