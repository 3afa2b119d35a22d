"""Which photos a dataset has, and who is in each."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from facelet.data.stores import Store, open_store
from facelet.runtime.errors import require
from facelet.runtime.images import SUFFIXES


@dataclass
class Source:
    store: Store
    people: dict[str, str]
    """The person in each photo, in reading order."""

    @property
    def fingerprint(self) -> str:
        return self.store.fingerprint


def open_source(path: Path) -> Source:
    store = open_store(path)
    photos = [name for name in store.sizes if PurePosixPath(name).suffix.lower() in SUFFIXES and "/" in name]
    require(photos, f"{path} has no photos in folders of people")
    return Source(store, {name: name.split("/")[-2] for name in photos})
