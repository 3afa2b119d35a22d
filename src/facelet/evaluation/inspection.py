"""What `facelet inspect` finds out about a dataset."""

from pathlib import Path
from typing import Any

import numpy as np

from facelet.data.bins import VerificationPack
from facelet.data.copies import thumbnails
from facelet.data.datasets import open_crops
from facelet.data.faces import Faces
from facelet.data.formats import open_source
from facelet.data.overlap import real_names, shared_with_lfw
from facelet.data.pack import UNLABELLED, Pack, is_pack
from facelet.data.pairs import is_pair_list, read_pairs
from facelet.data.prepare import Preparation
from facelet.data.survey import check_sheet, contact_sheet, counts, duplicates, survey
from facelet.evaluation.embeddings import Embeddings
from facelet.evaluation.models import open_model
from facelet.evaluation.suites import benchmark_crops, folds_of
from facelet.runtime.embedder import unit
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require
from facelet.runtime.images import decode

SAME_PERSON = 0.55
"""Two people whose mean faces are this close are probably one."""
STRANGER = 0.15
"""A picture this far from the mean of its person's other pictures probably shows someone else."""


def inspect_dataset(
    path: Path, *, sheet: Path | None, against: str | None, model: str | None, level: int | None
) -> dict[str, Any]:
    if is_pair_list(path):
        require(not (sheet or against or model), f"{path} is a pair list, which takes no --sheet, --against or --model")
        return _pair_list(path)
    if sheet:
        check_sheet(sheet)
    embedder = Embeddings(open_model(model)[0]) if model else None
    if is_pack(path):
        pack = Pack(path)
        thumbs = thumbnails(Faces.of([pack]))  # a damaged record raises
        owners = {row: None if label == UNLABELLED else pack.people[label] for row, label in enumerate(pack.labels)}
        catalog = pack.catalog
        facts = {"kind": "pack"} | counts(list(owners.values()))
        facts |= {name: pack.description[name] for name in ("storage", "skipped", "synthetic", "source")}
        facts["duplicates"] = duplicates(thumbs, list(owners.values()), pack.key)
        if sheet:
            contact_sheet(owners, lambda row: pack.take(np.array([row]))[0], sheet)
    else:
        source = open_source(path, level)
        found, good = survey(source)
        owners = {row: source.owners[row] for row in good}
        catalog = source.read_catalog()
        facts = {"kind": type(source).__name__.lower()} | found
        if sheet:
            contact_sheet(owners, lambda row: decode(source.read(row)), sheet)
        if isinstance(source, VerificationPack):
            del facts["images_per_identity"], facts["duplicates"]  # its pairs repeat photos on purpose
            return facts | {"identities": None, "pairs": len(source.same), "genuine": int(source.same.sum())}
    people = [person for person in dict.fromkeys(owners.values()) if person is not None]
    shared, checks = shared_with_lfw(people, catalog.names, catalog.in_lfw)
    facts |= {"lfw_checked_by": " and ".join(checks) or "overlap unknown", "in_lfw": sorted(shared)}
    if against:
        other = Faces.of(
            [
                benchmark_crops(against)
                if not Path(against).exists()
                else open_crops(Path(against), Preparation(keep_all=True))
            ]
        )
        theirs = set(real_names(other.people, other.parts[0].catalog.names).values())
        ours = real_names(people, catalog.names)
        facts["shared_by_name"] = (
            [person for person in ours if ours[person] in theirs] if ours and theirs else "overlap unknown"
        )
    if embedder:
        faces = Faces.of([open_crops(path, level=level)])
        embeddings = embedder.of(faces)
        if faces.people:
            facts["likely_wrong_labels"] = _strangers(faces.subset(faces.labelled), embeddings[faces.labelled])
        if against:
            facts["shared_by_face"] = _same_people(faces, embeddings, other, embedder.of(other))
    return facts


def _pair_list(path: Path) -> dict[str, Any]:
    pairs = read_pairs(path)
    same = np.array([pair.same for pair in pairs])
    folds = folds_of(same, [pair.fold for pair in pairs], path)
    return {
        "kind": "pairs",
        "images": len({photo for pair in pairs for photo in pair[:2]}),
        "identities": len({person for pair in pairs for person in pair.people}) or None,
        "pairs": len(pairs),
        "genuine": int(same.sum()),
        "folds": int(folds.max()) + 1,
    }


def _sums(faces: Faces, embeddings: Floats) -> Floats:
    sums = np.zeros((len(faces.people), embeddings.shape[1]), np.float32)
    np.add.at(sums, faces.labels, embeddings)
    return sums


def _strangers(faces: Faces, embeddings: Floats) -> list[dict[str, Any]]:
    """Worst first. With fewer than three pictures of a person there is no telling which is wrong."""
    fit = (unit(_sums(faces, embeddings)[faces.labels] - embeddings) * embeddings).sum(1)
    odd = np.flatnonzero((fit < STRANGER) & (np.bincount(faces.labels)[faces.labels] >= 3))
    return [
        {"file": faces.key(i), "person": faces.people[faces.labels[i]], "cosine": round(float(fit[i]), 3)}
        for i in odd[fit[odd].argsort()]
    ]


def _centres(faces: Faces, embeddings: Floats) -> tuple[list[str], Floats]:
    """Each person's name and mean face. An unlabelled photo stands for itself, under its file's name."""
    alone = np.flatnonzero(~faces.labelled)
    sums = _sums(faces.subset(faces.labelled), embeddings[faces.labelled])
    return [*faces.people, *map(faces.key, alone.tolist())], np.r_[unit(sums), embeddings[alone]]


def _same_people(faces: Faces, embeddings: Floats, other: Faces, others: Floats) -> list[dict[str, Any]]:
    their_names, theirs = _centres(other, others)
    found = []
    for person, centre in zip(*_centres(faces, embeddings), strict=True):
        scores = theirs @ centre
        if scores.max() >= SAME_PERSON:
            found.append(
                {"person": person, "match": their_names[scores.argmax()], "cosine": round(float(scores.max()), 3)}
            )
    return found
