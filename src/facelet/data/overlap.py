"""People whom a training set shares with LFW, by list and by name."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace

from facelet.data.faces import Faces
from facelet.data.known_overlap import IN_LFW
from facelet.data.pairs import find_file, lfw_pairs
from facelet.data.rows import Rows
from facelet.runtime.files import data_folder


def plain_name(name: str) -> str:
    """Without case, accents, spaces or punctuation, so that spellings from two datasets meet."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", name).casefold())


def own_id(person: str) -> str:
    """Without its source, which may stand before a bare number."""
    return re.sub(r"^.*:(?=\d+$)", "", person)


def real_names(people: Iterable[str], names: dict[str, str]) -> dict[str, str]:
    """The plain name of each person who has one, in the catalog or as the folder's name."""
    named = {person: plain_name(names.get(own_id(person), own_id(person))) for person in people}
    return {person: name for person, name in named.items() if not re.fullmatch(r"[a-z]?\d*", name)}


def lfw_names() -> set[str] | None:
    """Everyone in LFW's pairs, if its list is at hand."""
    path = find_file(data_folder() / "lfw", "pairs.txt")
    if path is None:
        return None
    return {plain_name(person) for pair in lfw_pairs(Rows.of(path)) for person in pair.people}


def shared_with_lfw(people: list[str], names: dict[str, str], listed: Iterable[str]) -> tuple[set[str], list[str]]:
    """Those who are in LFW, and how that could be checked. No check at all means that the overlap is unknown."""
    known, checks = IN_LFW.union(listed), []
    shared = {person for person in people if own_id(person) in known}
    if shared or any(re.fullmatch(r"\d{7}|n\d{6}", own_id(person)) for person in people):
        checks.append("id lists")
    if (named := real_names(people, names)) and (theirs := lfw_names()):
        shared |= {person for person, name in named.items() if name in theirs}
        checks.append("names")
    return shared, checks


def without_test_people(faces: Faces, *, keep: bool) -> Faces:
    """Leave out LFW's people, and the dataset's own test split unless that is all there is."""
    catalogs = [part.catalog for part in faces.parts]
    names = {person: name for catalog in catalogs for person, name in catalog.names.items()}
    shared, checks = shared_with_lfw(faces.people, names, (person for catalog in catalogs for person in catalog.in_lfw))
    reserved = {person for catalog in catalogs for person in catalog.test_people}.intersection(faces.people)
    dropped = set() if keep else shared | (reserved if len(reserved) < len(faces.people) else set())
    overlap: dict[str, object] = {
        "checked_by": checks or "overlap unknown",
        "shared": len(shared),
        "left_out": len(dropped),
    }
    if unlabelled := int((~faces.labelled).sum()):
        overlap["unchecked_images"] = unlabelled  # a photo with no name cannot be checked by name or id
    return replace(faces.subset(~faces.of_people(dropped)) if dropped else faces, overlap=overlap)
