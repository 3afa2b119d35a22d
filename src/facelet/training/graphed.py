"""Replay a whole training step as one CUDA graph, so that small networks are not bound by kernel launches."""

from collections.abc import Callable

import torch

from facelet.training.batches import Batch

WARMUP_STEPS = 2


class Graphed:
    """The first calls run as usual, which compiles, tunes cuDNN and makes the optimizers' state. Then it captures.

    Capture covers augmentation, teacher, forward, backward and update, which `torch.compile`'s own graphs would not.
    """

    def __init__(self, step: Callable[[Batch], None]) -> None:
        self._step = step
        self._calls = 0
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: Batch = {}

    def __call__(self, batch: Batch) -> None:
        self._calls += 1
        if self._calls <= WARMUP_STEPS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step(batch)
            torch.cuda.synchronize()
            return
        if not self._inputs:
            self._inputs = {name: tensor.clone() for name, tensor in batch.items()}
            # The loader's pinning thread goes on calling CUDA meanwhile.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._step(self._inputs)
        for name, tensor in batch.items():
            self._inputs[name].copy_(tensor)
        self._graph.replay()
