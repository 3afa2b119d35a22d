"""From the `data` config to training faces and held-out people."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from facelet.data.config import DataConfig, VerificationConfig, expand
from facelet.data.copies import without_copies
from facelet.data.faces import Faces
from facelet.data.formats import open_source
from facelet.data.overlap import own_id, without_test_people
from facelet.data.pack import UNLABELLED, Crops, Pack, is_pack
from facelet.data.prepare import Preparation, prepare, up_to_date
from facelet.data.recordio import RecordIO
from facelet.data.sources import Source
from facelet.data.split import Split, draw_people, thinned
from facelet.data.synthetic import write_faces
from facelet.runtime.errors import require
from facelet.runtime.files import cache_folder


def _cache_path(source: Source, how: Preparation) -> Path:
    return cache_folder() / "packs" / how.stamp(source)[:16]


def cached_pack(source: Source, how: Preparation) -> Pack:
    """Prepared on first use, and again when the source has changed."""
    return prepare(source, _cache_path(source, how), how)


class Dataset:
    """One path, listed but not yet aligned, so that a mistake is told before the slow work."""

    def __init__(self, path: Path, how: Preparation | None = None, level: int | None = None) -> None:
        self.path = path
        self._how = how or Preparation()
        self._source = None if is_pack(path) else open_source(path, level)
        self._crops: Crops | None
        if self._source is None:
            self._crops = Pack(path)
        elif isinstance(self._source, RecordIO) and self._how.align != "detect":
            self._source.take(np.array([0, len(self._source) - 1]))  # a wrong crop size stops the run now
            self._crops = self._source
        else:
            self._crops = up_to_date(self._source, _cache_path(self._source, self._how), self._how)

    def __len__(self) -> int:
        return len(self._labelled)

    @property
    def labelled(self) -> bool:
        """Whether any photo has a label."""
        return bool(self._labelled.any())

    @property
    def unlabelled(self) -> bool:
        """Whether any photo has none."""
        return not self._labelled.all()

    @cached_property
    def _labelled(self) -> NDArray[np.bool_]:
        if self._source and self._crops is None:
            return np.array([person is not None for person in self._source.owners], np.bool_)
        return np.asarray(self.crops().labels != UNLABELLED)

    def crops(self) -> Crops:
        """A pack or aligned RecordIO is read in place. Anything else goes through the cache."""
        if self._crops is None:
            assert self._source
            self._crops = cached_pack(self._source, self._how)
        self._source = None  # its list of files can take gigabytes
        return self._crops


def open_crops(path: Path, how: Preparation | None = None, level: int | None = None) -> Crops:
    return Dataset(path, how, level).crops()


def open_faces(paths: Any, key: str = "data.path", how: Preparation | None = None, level: int | None = None) -> Faces:
    return Faces.of([open_crops(path, how, level) for path in expand(paths, key)])


def _drawn(people: range, pictures: int = 10) -> Dataset:
    path = cache_folder() / "drawn" / f"{people.start}-{people.stop}x{pictures}.zip"
    if not path.exists():
        write_faces(path, people, pictures)
    return Dataset(path, Preparation(synthetic=True))


def drawn_faces(people: range, pictures: int = 10) -> Faces:
    return Faces.of([_drawn(people, pictures).crops()])


@dataclass(frozen=True)
class Data:
    faces: Faces
    """To train on."""
    weights: NDArray[np.float64] | None
    """How often each of `faces` is drawn, if the sources differ in that."""
    dev: Faces | None
    """The main held-out set, where there are enough people. It shares none with `faces`."""
    split: Split | None
    """Who was taken out of `data.path` to make it. None if it came from `data.dev`."""
    further: list[tuple[VerificationConfig, Faces]]


class Listing:
    """Every dataset that a config names, listed but not yet aligned."""

    def __init__(self, config: DataConfig, *, further: bool = True) -> None:
        """Without `further`, the only held-out set is the main one."""
        require(config.path or config.synthetic, f"data={config.name} needs data.path=PATH")
        self._config = config
        self._how = Preparation(config.align, config.storage)
        self.training: list[Dataset] = []
        self._weights: list[float] = []
        for source in config.sources():
            for path in expand(source.path):
                if all(path != known.path for known in self.training):
                    self.training.append(Dataset(path, self._how, source.level))
                    self._weights.append(source.weight)
        if not self.training:
            self.training.append(_drawn(range(config.synthetic)))
        self._dev = self._people(config.dev_paths())
        self._further = [(each, self._people(each.path)) for each in config.verifications() if further]

    def _people(self, paths: Any) -> list[Dataset]:
        level = self._config.level or None  # zero speaks of the training photos alone
        return _labelled_datasets(paths, self._how, level)

    def load(self, split: Split | None = None) -> Data:
        """Align what is not in the cache. `split` names the people to hold out, in place of a new draw."""
        faces = Faces.of([dataset.crops() for dataset in self.training])
        if not faces.synthetic:
            faces = without_test_people(faces, keep=self._config.keep_overlap)
        require(
            len(faces),
            "everyone in data.path is in LFW, which is for testing: data.keep_overlap=true trains on them anyway",
        )
        dev: Faces | None
        if self._dev:
            dev = _apart_from(faces, self._dev)
            split = None
        else:
            held = faces.of_people(split.found_in(faces) if split else draw_people(faces, self._config.held_out))
            dev = thinned(without_copies(faces.subset(held))) if held.any() else None
            faces = faces.subset(~held) if held.any() else faces
            split = split or Split.of(dev)
        further = []
        for config, datasets in self._further:
            people = _apart_from(faces, datasets) if datasets else dev
            require(people, f"the set {config.name} in data.dev needs a path: there are too few people to hold out")
            assert people
            further.append((config, people))
        weights = np.array(self._weights)[faces.part_numbers] if len(set(self._weights)) > 1 else None
        return Data(faces, weights, dev, split, further)


def _labelled_datasets(paths: Any, how: Preparation | None = None, level: int | None = None) -> list[Dataset]:
    datasets = [Dataset(path, how, level) for path in expand(paths, "data.dev")]
    for dataset in datasets:
        require(
            not dataset.unlabelled,
            f"held-out people need person labels, and {dataset.path} has photos with none: "
            "give data.dev a folder for each person",
        )
    return datasets


def load_held_out(paths: Any) -> Faces:
    """People to verify on, where there is no training set to keep them apart from."""
    faces = thinned(without_copies(Faces.of([dataset.crops() for dataset in _labelled_datasets(paths)])))
    require(len(faces.people) > 1, f"data.dev needs two people or more, and {paths} has {len(faces.people)}")
    return faces


def _apart_from(training: Faces, datasets: list[Dataset]) -> Faces:
    dev = Faces.of([dataset.crops() for dataset in datasets])
    shared = [name for name in set(dev.people) & set(training.people) if not own_id(name).isdigit()]
    require(not shared, f"data.dev shares {len(shared)} people with data.path, such as {min(shared, default='')}")
    same = {part.fingerprint for part in dev.parts} & {part.fingerprint for part in training.parts}
    require(not same, "data.dev is also in data.path: held-out people must not be trained on")
    return thinned(without_copies(dev))


def load_data(config: DataConfig, split: Split | None = None) -> tuple[Faces, Faces | None]:
    """The training set and the main held-out set."""
    data = Listing(config, further=False).load(split)
    return data.faces, data.dev
