"""Test sets: their crops, and which of them are compared."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from facelet.data.bins import VerificationPack
from facelet.data.copies import alike, thumbnails, without_copies
from facelet.data.datasets import Dataset, cached_pack, drawn_faces, open_crops
from facelet.data.faces import Faces
from facelet.data.pack import Crops, Indices, Pack, is_pack
from facelet.data.pairs import FOLDS, Pair, cfp_pairs, find_file, read_pairs
from facelet.data.rows import Rows
from facelet.data.stores import digest, is_archive, is_litter, is_photo, open_store
from facelet.evaluation.listed import TESTING, listed_faces, without_root
from facelet.evaluation.metrics import MAX_IMAGES, Flags, Labels
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.files import data_folder

PAIR_LISTS = {"lfw": "pairs.txt", "cplfw": "pairs_CPLFW.txt", "calfw": "pairs_CALFW.txt"}
NAMES = (
    *PAIR_LISTS,
    "cfp_ff",
    "cfp_fp",
    "vggface2_pose",
    "pose",
    "dev",
    "dev_pose",
    "dev_profiles",
    "strangers",
    "synthetic",
)
POSES = ("frontal", "three-quarter", "profile")

_TEMPLATE_LIST = "test_posetemp_imglist.txt"
_SLIPS = 0.01
_DRAWN = range(900_000, 900_150)  # people that no training set is given


@dataclass(frozen=True)
class Pairs:
    rows: Indices
    """Two columns of positions in the suite's faces."""
    same: Flags
    folds: Labels
    people: Labels
    """Two columns. Where nobody is named, each pair counts as a person of its own."""
    named: bool


@dataclass(frozen=True, eq=False)
class Suite:
    name: str
    faces: Faces
    pairs: Pairs | None = None
    """None means every pair of images."""
    templates: Indices | None = None
    """By person, pose, template and photo."""
    photos: Path | None = None
    """The folder or archive that the crops were made from."""
    groups: Path | None = None
    """A list of its people's groups, if it comes with one."""

    def originals(self, indices: Sequence[int]) -> Iterator[tuple[int, bytes | None]]:
        """The file behind each crop, where it is at hand."""
        store = open_store(self.photos) if self.photos and not is_pack(self.photos) else None
        for index in indices:
            key = self.faces.key(index)
            yield index, store.read(key) if store and key in store.sizes else None

    @cached_property
    def copied_pairs(self) -> int:
        """Genuine pairs that are one photo twice, where those are more than the slips that every benchmark has."""
        if self.pairs is None:
            return 0
        thumbs = thumbnails(self.faces)[self.pairs.rows[self.pairs.same]]
        copies = int(alike(thumbs[:, 0], thumbs[:, 1]).sum())
        return copies if copies > _SLIPS * len(thumbs) else 0

    @property
    def is_labelled(self) -> bool:
        """A list of pairs may say which match, and not who anyone is."""
        return self.pairs is None or self.pairs.named

    @property
    def protocol(self) -> str:
        parts: tuple[np.ndarray, ...] = (self.pairs.rows, self.pairs.same, self.pairs.folds) if self.pairs else ()
        parts = parts if self.templates is None else (self.templates,)
        return digest(part.tolist() for part in parts) if parts else "all pairs"


def folds_of(same: Flags, given: list[int | None], origin: object) -> Labels:
    """A list's own folds, or else ten equal slices of the genuine pairs and of the impostors.

    The slices are InsightFace's folds on its packs, and the official ones on CPLFW, which lists genuine pairs first.
    """
    folds = np.array([fold or 0 for fold in given], np.int64)
    if None in given:
        count = min(FOLDS, int(same.sum()), int((~same).sum()))
        require(count >= 2, f"{origin} needs at least two genuine and two impostor pairs")
        for kind in (same, ~same):
            folds[kind] = np.arange(kind.sum()) * count // kind.sum()
    for fold in np.unique(folds):
        require(
            len(set(same[folds == fold])) == 2, f"fold {fold + 1} of {origin} has only genuine or only impostor pairs"
        )
    return folds


def _images_in(folder: Path, name: str) -> Path:
    """A benchmark's photos: a pack, else aligned crops, else an archive, else the folder itself."""
    hint = "run `facelet download lfw`" if name == "lfw" else "docs/data.md says how to get it"
    require(folder.exists(), f"{name} is not in {folder}: {hint}, or set FACELET_DATA")
    if folder.is_file() or is_pack(folder):
        return folder
    children = sorted(child for child in folder.iterdir() if not is_litter(child.name))
    found = [child for child in children if is_pack(child)] or [child for child in children if is_archive(child)]
    found = [] if name == "pointing04" and len(found) > 2 else found  # it also comes as one archive a person
    found = [child for child in found if "112" in child.name] or found
    require(len(found) <= 1, f"{folder} holds several copies of {name}: choose one with images=PATH")
    return found[0] if found else folder


def benchmark_crops(name: str) -> Crops:
    return open_crops(_images_in(data_folder() / name, name), TESTING)


def _pair_suite(name: str, pairs: list[Pair], images: Path) -> Suite:
    same = np.array([pair.same for pair in pairs], np.bool_)
    named = all(pair.people for pair in pairs)
    folds = folds_of(same, [pair.fold for pair in pairs], name)
    faces, places = listed_faces(
        {
            photo: person
            for pair in pairs
            for photo, person in zip(pair[:2], pair.people if named else pair[:2], strict=True)
        },
        images,
    )
    rows = np.array([[places[pair.first], places[pair.second]] for pair in pairs])
    people = faces.labels[rows] if named else np.arange(len(pairs)).repeat(2).reshape(-1, 2)
    return Suite(name, faces, Pairs(rows, same, folds, people, named), photos=images)


def _template_suite(images: Path | None) -> Suite:
    """The list has thirty photos of each person, and says their pose by their position alone."""
    folder = data_folder() / "vggface2"
    listing = next(
        filter(None, (find_file(each, _TEMPLATE_LIST) for each in (images and images.parent, folder) if each)), None
    )
    if listing is None:
        raise FaceletError(f"{_TEMPLATE_LIST} is not in {folder}")
    photos = [cells[0] for _, cells in Rows.of(listing) if is_photo(cells[0])]
    people = np.array([photo.partition("/")[0] for photo in photos])
    whole = len(photos) >= 60 and len(photos) % 30 == 0 and (people.reshape(-1, 30) == people[::30, None]).all()
    require(
        whole, f"{listing} does not list thirty photos of each person. VGGFace2's own readme swaps it with the age list"
    )
    tests = [child for child in sorted(folder.glob("*test*")) if child.is_dir() or is_archive(child)]
    faces, places = listed_faces(dict(zip(photos, people.tolist(), strict=True)), images or next(iter(tests), folder))
    return Suite(
        "vggface2_pose", faces, templates=np.array([places[photo] for photo in photos]).reshape(-1, len(POSES), 2, 5)
    )


def dev_path() -> Path:
    return data_folder() / "celeba" / "dev.zip"


def _bin_suite(path: Path) -> Suite:
    source = VerificationPack(path)
    crops = cached_pack(source, TESTING)
    count = len(source.same)
    require(len(crops) == 2 * count, f"{path} has images that cannot be read: `facelet inspect` lists them")
    rows = np.arange(2 * count).reshape(-1, 2)
    people = np.arange(count).repeat(2).reshape(-1, 2)
    return Suite(
        path.name,
        Faces.of([crops]),
        Pairs(rows, source.same, folds_of(source.same, [None] * count, path), people, False),
    )


def _drawn_suite() -> Suite:
    """Like LFW: ten folds with people of their own, and as many genuine pairs as impostors."""
    faces = drawn_faces(_DRAWN)
    random = np.random.default_rng(0)
    each = len(_DRAWN) // FOLDS
    first = np.arange(len(_DRAWN)).repeat(20)
    same = np.arange(len(first)) % 2 == 0
    second = np.where(same, first, first - first % each + (first + random.integers(1, each, len(first))) % each)
    pictures = random.integers(10, size=len(first))
    rows = np.c_[10 * first + pictures, 10 * second + (pictures + random.integers(1, 10, len(first))) % 10]
    return Suite("synthetic", faces, Pairs(rows, same, first // each, np.c_[first, second], True))


def _diverse_suite(name: str) -> Suite:
    path = data_folder() / "diverse" / ("dev-strangers.zip" if name == "strangers" else "dev-pose.zip")
    require(path.exists(), f"suite={name} needs {path}: docs/data.md says what it holds")
    faces = Faces.of([open_crops(path, TESTING)])
    if name == "strangers":  # the odd-numbered half is for making choices
        even = {person for person in faces.people if person.endswith(tuple("02468"))}
        return Suite(name, faces.subset(faces.of_people(even)), groups=path.with_suffix(".csv"))
    if name == "dev_profiles":
        faces = faces.subset(np.array(["profile" in faces.key(index) for index in range(len(faces))]))
    return Suite(name, faces)


def open_suite(name: str, images: Path | None = None) -> Suite:
    """A benchmark by name, a verification pack, a pair list or identity folders. `images` holds a list's photos."""
    if name == "synthetic":
        return _drawn_suite()
    if name == "vggface2_pose":
        return _template_suite(images)
    if name in ("strangers", "dev_pose", "dev_profiles"):
        return _diverse_suite(name)
    if name == "pose":
        return Suite(name, Faces.of([open_crops(images, TESTING) if images else benchmark_crops("pointing04")]))
    if name in PAIR_LISTS:
        folder = data_folder() / name
        photos = images or _images_in(folder, name)
        listing = next(
            filter(None, (find_file(each, PAIR_LISTS[name]) for each in (photos, photos.parent, folder))), None
        )
        if listing is None:
            raise FaceletError(f"{PAIR_LISTS[name]} is not in {folder}")
        return _pair_suite(name, read_pairs(listing), photos)
    if name in ("cfp_ff", "cfp_fp"):
        photos = images or _images_in(data_folder() / "cfp", "cfp")
        protocol = Path(Pack(photos).description["source"]) if is_pack(photos) else photos
        return _pair_suite(name, cfp_pairs(open_store(protocol), name[-2:].upper()), photos)
    path = dev_path() if name == "dev" else Path(name).expanduser()
    require(path.exists(), f"suite={name} is not one of {', '.join(NAMES)}, and {path} does not exist")
    if path.suffix.lower() == ".bin":
        return _bin_suite(path)
    if path.suffix.lower() in (".txt", ".csv", ".tsv"):
        pairs, root = without_root(read_pairs(path))
        return _pair_suite(path.name, pairs, images or root or path.parent)
    dataset = Dataset(path, TESTING)
    require(not dataset.unlabelled, f"verification needs person labels, and {path} has photos with none")
    require(
        len(dataset) <= MAX_IMAGES, f"{path} has {len(dataset):,} photos, and the limit for a suite is {MAX_IMAGES:,}"
    )
    whole = Faces.of([dataset.crops()])
    require(len(whole.people) > 1, f"{path} needs two people or more")
    faces = without_copies(whole)
    if copies := len(whole) - len(faces):
        print(f"{path}: {copies:,} copies of other photos are left out", file=sys.stderr)
    originals = path if path.is_dir() or is_archive(path) else None
    return Suite(name if name == "dev" else path.resolve().name, faces, photos=originals)
