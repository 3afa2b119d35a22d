"""From the `data` config to training people and held-out people."""

import glob
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from facelet.data.faces import Faces
from facelet.data.formats import open_source
from facelet.data.overlap import own_id, without_test_people
from facelet.data.pack import Crops, Pack, is_pack
from facelet.data.prepare import Preparation, prepare
from facelet.data.recordio import RecordIO
from facelet.data.sources import Source
from facelet.data.synthetic import write_faces
from facelet.runtime.errors import require
from facelet.runtime.files import cache_folder

MAX_HELD_OUT_IMAGES = 4000  # all pairs of these are scored at each check


@dataclass
class DataConfig:
    name: str = "folder"
    path: Any = None
    """A dataset or pack, a glob, or a list of them."""
    dev: Any = None
    """Other people, for verification during training and for thresholds."""
    held_out: int = 300
    """Without `dev`, how many people to keep out of training: at most a fifth of them."""
    synthetic: int = 0
    """Draw this many people in place of reading `path`."""
    align: str = "auto"
    storage: str = "auto"
    level: int | None = None
    """How many folders up from a photo its person is, where the layout does not show it."""
    keep_overlap: bool = False
    """Train on people who are in LFW or in the dataset's own test split, too."""

    def __post_init__(self) -> None:
        Preparation(self.align, self.storage)
        require(self.level is None or self.level >= 1, f"data.level must be at least 1, not {self.level}")
        require(self.held_out >= 0, f"data.held_out must not be negative, not {self.held_out}")
        require(0 <= self.synthetic <= 100_000, f"data.synthetic must be from 0 to 100000, not {self.synthetic}")


def expand(paths: Any, key: str = "data.path") -> list[Path]:
    found = []
    for entry in [paths] if isinstance(paths, str | int | Path) else paths:
        path = Path(str(entry)).expanduser()
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))
        require(matches, f"{path} does not exist: give {key}=PATH, or set FACELET_DATA (see docs/data.md)")
        found += [match.resolve() for match in matches]
    return list(dict.fromkeys(found))


def cached_pack(source: Source, how: Preparation) -> Pack:
    """Prepared on first use, and again when the source has changed."""
    return prepare(source, cache_folder() / "packs" / how.stamp(source)[:16], how)


def open_crops(path: Path, how: Preparation | None = None, level: int | None = None) -> Crops:
    """A pack or aligned RecordIO is read in place. Anything else goes through the cache."""
    if is_pack(path):
        return Pack(path)
    source, how = open_source(path, level), how or Preparation()
    if isinstance(source, RecordIO) and how.align != "detect":
        source.take(np.array([0, len(source) - 1]))  # a wrong crop size stops the run now
        return source
    return cached_pack(source, how)


def open_faces(paths: Any, key: str = "data.path", how: Preparation | None = None, level: int | None = None) -> Faces:
    return Faces.of([open_crops(path, how, level) for path in expand(paths, key)])


def drawn_faces(people: range, pictures: int = 10) -> Faces:
    path = cache_folder() / "drawn" / f"{people.start}-{people.stop}x{pictures}.zip"
    if not path.exists():
        write_faces(path, people, pictures)
    return open_faces(path, how=Preparation(synthetic=True))


def load_data(config: DataConfig) -> tuple[Faces, Faces | None]:
    """The training set and, where there are enough people, a held-out set that shares none with it."""
    require(config.path or config.synthetic, f"data={config.name} needs data.path=PATH")
    how = Preparation(config.align, config.storage)
    faces = (
        open_faces(config.path, "data.path", how, config.level) if config.path else drawn_faces(range(config.synthetic))
    )
    faces = faces if faces.synthetic else without_test_people(faces, keep=config.keep_overlap)
    require(
        len(faces),
        "everyone in data.path is in LFW, which is for testing: data.keep_overlap=true trains on them anyway",
    )
    if config.dev:
        dev = open_faces(config.dev, "data.dev", how, config.level)
        shared = [name for name in set(dev.people) & set(faces.people) if not own_id(name).isdigit()]
        require(not shared, f"data.dev shares {len(shared)} people with data.path, such as {min(shared, default='')}")
        same = {part.fingerprint for part in dev.parts} & {part.fingerprint for part in faces.parts}
        require(not same, "data.dev is also in data.path: held-out people must not be trained on")
        return faces, _thinned(dev)
    repeated = np.flatnonzero(np.bincount(faces.labels) > 1)
    count = min(config.held_out, len(repeated) // 5)
    if count < 2:
        return faces, None
    held = np.isin(faces.labels, np.random.default_rng(0).choice(repeated, count, replace=False))
    return faces.subset(~held), _thinned(faces.subset(held))


def _thinned(faces: Faces) -> Faces:
    """At most `MAX_HELD_OUT_IMAGES`, with several pictures of each person kept."""
    if len(faces) <= MAX_HELD_OUT_IMAGES:
        return faces
    order = np.lexsort((np.random.default_rng(0).random(len(faces)), faces.labels))
    rank = np.arange(len(faces)) - np.searchsorted(faces.labels[order], faces.labels[order])
    kept = order[rank < max(4, MAX_HELD_OUT_IMAGES // len(faces.people))][:MAX_HELD_OUT_IMAGES]
    return faces.subset(np.sort(kept))
