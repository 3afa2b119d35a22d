"""YuNet (Wu et al. 2023) through OpenCV, with ONNX Runtime for previews."""

from functools import cached_property

import cv2
import numpy as np

from facelet.runtime.assets import YUNET
from facelet.runtime.detectors.base import Detector, Face, merged
from facelet.runtime.images import Pixels

_STRIDES = (8, 16, 32)
# The input's height and width in the file's protobuf: 640 and 640, or the symbols h and w. Both take as many bytes,
# so one can replace the other without the `onnx` package, which the runtime lacks. The file is checked by hash.
_FIXED_SIZE = b"\x0a\x03\x08\x80\x05" * 2
_ANY_SIZE = b"\x0a\x03\x12\x01h\x0a\x03\x12\x01w"


class YuNet(Detector):
    sure_score = 0.9
    doubtful_score = 0.84

    def __init__(self, min_score: float = 0.7) -> None:
        # OpenCV 5 warns about a backend choice that its own wrapper makes.
        cv2.utils.logging.setLogLevel(min(cv2.utils.logging.getLogLevel(), cv2.utils.logging.LOG_LEVEL_ERROR))
        self._path = YUNET.path()
        self._min_score = min_score
        self._network = cv2.FaceDetectorYN.create(str(self._path), "", (32, 32), min_score, 1.0)

    @cached_property
    def preview(self) -> Detector:
        try:
            return _OnnxYuNet(self._path.read_bytes(), self._min_score)
        except ImportError:  # LiteRT alone is enough to run facelet
            return self

    def scan(self, image: Pixels) -> list[Face]:
        self._network.setInputSize(image.shape[1::-1])
        rows = self._network.detect(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1]
        found = np.empty((0, 15)) if rows is None else np.asarray(rows, np.float64)  # with no suppression by OpenCV
        found = found[np.isfinite(found).all(1)]
        return merged(found[:, :4], found[:, 4:14].reshape(-1, 5, 2), found[:, 14])


class _OnnxYuNet(Detector):
    """What OpenCV's `FaceDetectorYN` computes, in about half the time on one thread."""

    def __init__(self, content: bytes, min_score: float) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # `prepare` forks, and has a detector for each core
        options.log_severity_level = 4  # it would warn that the outputs are not those of a 640x640 image
        content = content.replace(_FIXED_SIZE, _ANY_SIZE)
        self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self._outputs = [f"{head}_{stride}" for head in ("cls", "obj", "bbox", "kps") for stride in _STRIDES]
        self._min_score = min_score

    def scan(self, image: Pixels) -> list[Face]:
        height, width = image.shape[:2]
        padded_height = height + -height % _STRIDES[-1]
        padded_width = width + -width % _STRIDES[-1]
        bgr = np.zeros((1, 3, padded_height, padded_width), np.float32)
        bgr[0, ::-1, :height, :width] = cv2.split(image)
        outputs = dict(zip(self._outputs, self._session.run(self._outputs, {"input": bgr}), strict=True))

        guesses = []
        for stride in _STRIDES:
            scores = np.sqrt((outputs[f"cls_{stride}"] * outputs[f"obj_{stride}"]).ravel())
            (cells,) = (scores >= self._min_score).nonzero()
            if not len(cells):
                continue
            rows, columns = np.divmod(cells, padded_width // stride)
            anchors = np.stack([columns, rows], 1)
            offsets = outputs[f"bbox_{stride}"][0, cells]
            centres = stride * (anchors + offsets[:, :2])
            sizes = stride * np.exp(offsets[:, 2:])
            landmarks = stride * (anchors[:, None] + outputs[f"kps_{stride}"][0, cells].reshape(-1, 5, 2))
            guesses.append((np.hstack([centres - sizes / 2, sizes]), landmarks, scores[cells]))
        return merged(*map(np.concatenate, zip(*guesses, strict=True))) if guesses else []
