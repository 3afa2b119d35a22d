"""From the `data` config to training people and held-out people."""

import glob
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from facelet.data.faces import Faces
from facelet.data.pack import Crops, Pack, is_pack
from facelet.data.prepare import prepare
from facelet.data.sources import open_source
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

    def __post_init__(self) -> None:
        require(self.held_out >= 0, f"data.held_out must not be negative, not {self.held_out}")
        require(0 <= self.synthetic <= 100_000, f"data.synthetic must be from 0 to 100000, not {self.synthetic}")


def expand(paths: Any) -> list[Path]:
    found = []
    for entry in [paths] if isinstance(paths, str | int | Path) else paths:
        path = Path(str(entry)).expanduser()
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))
        require(matches, f"{path} does not exist: give data.path=PATH, or set FACELET_DATA (see docs/data.md)")
        found += [match.resolve() for match in matches]
    return list(dict.fromkeys(found))


def open_crops(path: Path, *, synthetic: bool = False) -> Crops:
    """A pack as it is. Anything else is prepared into the cache on first use, and again when it has changed."""
    if is_pack(path):
        return Pack(path)
    source = open_source(path)
    out = cache_folder() / "packs" / source.fingerprint[:16]
    out.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(out.with_suffix(".lock")):  # one rank prepares while the others wait
        return Pack(out) if is_pack(out) else prepare(source, out, synthetic=synthetic)


def open_faces(paths: Any) -> Faces:
    return Faces.of([open_crops(path) for path in expand(paths)])


def drawn_faces(people: range, pictures: int = 10) -> Faces:
    path = cache_folder() / "drawn" / f"{people.start}-{people.stop}x{pictures}.zip"
    if not path.exists():
        write_faces(path, people, pictures)
    return Faces.of([open_crops(path, synthetic=True)])


def load_data(config: DataConfig) -> tuple[Faces, Faces | None]:
    """The training set and, where there are enough people, a held-out set that shares none with it."""
    require(config.path or config.synthetic, f"data={config.name} needs data.path=PATH")
    faces = open_faces(config.path) if config.path else drawn_faces(range(config.synthetic))
    if config.dev:
        dev = open_faces(config.dev)
        shared = [name for name in set(dev.people) & set(faces.people) if not name.isdigit()]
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
