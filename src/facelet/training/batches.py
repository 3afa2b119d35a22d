"""Bring each step's images, labels and cached values to the device."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from facelet.data.faces import Faces
from facelet.data.pack import Indices
from facelet.data.samplers import Sampler
from facelet.runtime.engines import Floats
from facelet.runtime.errors import FaceletError
from facelet.training.launch import cores_per_rank

Batch = dict[str, Tensor]

_CHUNK = 2048
# From Python 3.14, Linux's workers would import the caller's script again, and so train again if it has no main guard.
_START_METHOD = "fork" if sys.platform == "linux" else None


class Batches(Dataset[Batch | FaceletError]):
    """Indexed by step."""

    def __init__(self, faces: Faces, size: int, sampler: Sampler, yaw: Floats, teacher: Path | None) -> None:
        self.faces = faces
        self.size = size
        self.sampler = sampler
        self.yaw = yaw
        self.teacher = teacher
        self._resident: Batch | None = None

    def _gather(self, indices: Indices) -> Batch:
        columns = {
            "crops": self.faces.take(indices, self.size),
            "labels": self.faces.labels[indices],
            "yaw": self.yaw[indices],
        }
        if self.teacher:
            columns["teacher"] = np.load(self.teacher, mmap_mode="r")[indices]
        return {name: torch.from_numpy(column) for name, column in columns.items()}

    def __getitem__(self, step: int) -> Batch | FaceletError:
        indices = self.sampler(step)
        try:
            return {"indices": torch.from_numpy(indices)} if self._resident else self._gather(indices)
        except FaceletError as error:
            return error  # raised in a worker, it would reach the user wrapped in a traceback

    def complete(self, batch: Batch) -> Batch:
        """The batch itself, where the loader brought only its indices."""
        return {name: column[batch["indices"]] for name, column in self._resident.items()} if self._resident else batch

    def loader(self, first_step: int, device: torch.device, workers: int | None) -> DataLoader[Batch | FaceletError]:
        """A set that fits in two fifths of the GPU's free memory moves there once. Any other streams."""
        decoded = all(part.decoded for part in self.faces.parts)
        example = self._gather(np.zeros(1, np.int64))
        needed = len(self.faces) * sum(column.nbytes for column in example.values())
        if device.type == "cuda" and needed < 0.4 * torch.cuda.mem_get_info(device)[0]:
            self._resident = self._load(example, device, 0 if decoded else cores_per_rank())
        if self._resident:
            workers = 0
        elif workers is None:
            workers = min(12, cores_per_rank()) if device.type == "cuda" else 0
        return DataLoader(
            self,
            batch_size=None,
            sampler=range(first_step, sys.maxsize),
            num_workers=workers,
            multiprocessing_context=_START_METHOD if workers else None,
            pin_memory=device.type == "cuda" and not self._resident,
        )

    def _load(self, example: Batch, device: torch.device, workers: int) -> Batch:
        count = len(self.faces)
        columns = {name: row.new_empty((count, *row.shape[1:]), device=device) for name, row in example.items()}
        chunks = np.array_split(np.arange(count), -(-count // _CHUNK))
        loader: DataLoader[Batch] = DataLoader(
            chunks,  # type: ignore[arg-type]
            batch_size=None,
            num_workers=workers,
            multiprocessing_context=_START_METHOD if workers else None,
            collate_fn=self._gather,  # type: ignore[arg-type]
        )
        for indices, chunk in zip(chunks, loader, strict=True):
            for name, column in columns.items():
                column[indices[0] : indices[-1] + 1] = chunk[name]
        return columns
