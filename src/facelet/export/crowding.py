"""Learn to tell from an embedding how crowded its part of the space is.

A face's crowding is the mean of its highest cosines to a cohort of other people, as in adaptive score normalisation
(Matejka et al. 2017). The cohort cannot ship: it is large, and it is real people. A small network stands in for it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from facelet.data.disguises import DISGUISES, disguised
from facelet.data.faces import Faces
from facelet.data.pack import Indices
from facelet.data.parallel import tracked
from facelet.runtime.crowding import COVERS, CrowdingNet
from facelet.runtime.engines import Floats
from facelet.runtime.images import Pixels

MIN_COHORT = 256
"""A network would learn fewer faces by heart."""
USUAL_COHORT = 8192
MAX_COHORT = 65536

_WORN = (*COVERS, "spectacles")
"""These are told apart, which takes many more examples. They are kept out of the references."""
_PER_PERSON = 2
_REFERENCES = 24_000
_NEIGHBOURS = 1e-3  # as a share of the references
_BYTES = 22_900  # for the network, which base64 makes 30.5 KB
_MAX_HIDDEN = 112
_COVER_LOSS = 0.25  # the weight of the loss for masks and sunglasses
_COVER_ODDS = 2.0  # a lead in log odds: a missed cover costs more than a false one
_BATCH = 512


@dataclass(frozen=True)
class Cohort:
    embeddings: Floats
    """(N, D), unit rows."""
    people: Indices
    """(N,). An unlabelled photo is a person of its own. A disguised one keeps its person."""
    disguises: Indices
    """(N,): a position in `DISGUISES`, or -1 for a photo as it is."""


def _members(faces: Faces, most: int) -> Indices:
    """Many people matter more than many photos of each, so a person's further photos come last."""
    order = np.random.default_rng(0).permutation(len(faces))
    people = faces.distinct_labels[order]
    by_person = np.argsort(people, kind="stable")
    rank = np.empty(len(faces), np.int64)
    rank[by_person] = np.arange(len(faces)) - np.searchsorted(people[by_person], people[by_person])
    return order[np.argsort(rank >= _PER_PERSON, kind="stable")][:most]


def embed_cohort(faces: Faces, embed: Callable[[Pixels], Floats], most: int = USUAL_COHORT) -> Cohort:
    members = _members(faces, most)
    jobs = [(-1, chunk) for chunk in np.array_split(np.sort(members), len(members) // 256 + 1)]
    for kind, name in enumerate(DISGUISES):
        count = len(members) // 4 if name in _WORN else len(members) // 16
        wearers = np.random.default_rng(kind).choice(members, max(MIN_COHORT // 2, count))
        jobs += [(kind, chunk) for chunk in np.array_split(wearers, len(wearers) // 256 + 1)]
    embeddings = []
    for seed, (kind, chunk) in enumerate(tracked(jobs, len(jobs), "Cohort")):
        crops = faces.take(chunk)
        embeddings.append(embed(crops if kind < 0 else disguised(crops, list(DISGUISES)[kind], seed)))
    return Cohort(
        np.concatenate(embeddings),
        faces.distinct_labels[np.concatenate([chunk for _, chunk in jobs])],
        np.concatenate([np.full(len(chunk), kind) for kind, chunk in jobs]),
    )


def _nearest_strangers(cohort: Cohort, rows: Indices, references: Indices, ranks: slice) -> Floats:
    """For each of `rows`, the mean of its cosines at those `ranks` among the `references` that show someone else."""
    embeddings = torch.from_numpy(cohort.embeddings)
    people = torch.from_numpy(cohort.people)
    others = embeddings[references]
    other_people = people[references]
    means = []
    for chunk in torch.from_numpy(rows).split(512):
        cosines = (embeddings[chunk] @ others.T).masked_fill_(people[chunk, None] == other_people, -1)
        means.append(cosines.topk(ranks.stop).values[:, ranks].mean(1))
    return torch.cat(means).numpy()


def _wearing(cohort: Cohort, names: tuple[str, ...]) -> NDArray[np.bool_]:
    """(N, len(names)): which faces have each of these disguises."""
    return np.equal.outer(cohort.disguises, [list(DISGUISES).index(name) for name in names])


def measured_crowding(cohort: Cohort) -> Floats:
    everyone = np.arange(len(cohort.people))
    references = np.random.default_rng(0).permutation(everyone[~_wearing(cohort, _WORN).any(1)])[:_REFERENCES]
    skipped = 2  # the very nearest may be the same person, unlabelled
    neighbours = max(3, round(_NEIGHBOURS * len(references)))
    crowding = _nearest_strangers(cohort, everyone, references, slice(skipped, skipped + neighbours))
    # A poor camera is rare in the cohort, but where it takes one face, it takes all. So those count among themselves.
    for kind, name in enumerate(DISGUISES):
        if name not in _WORN:
            alike = np.flatnonzero(cohort.disguises == kind)
            crowding[alike] = np.maximum(crowding[alike], _nearest_strangers(cohort, alike, alike, slice(0, 3)))
    return crowding


def learn_crowding(cohort: Cohort) -> CrowdingNet:
    count, dimensions = cohort.embeddings.shape
    crowding = torch.from_numpy(measured_crowding(cohort))
    mean = float(crowding.mean())
    deviation = float(crowding.std())
    targets = (crowding - mean) / deviation
    covered = torch.from_numpy(_wearing(cohort, COVERS)).float()
    gain = dimensions**0.5  # gives the inputs a variance of one
    inputs = gain * torch.from_numpy(cohort.embeddings)
    steps = int(np.clip(count // 12, 200, 10_000))
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(0)
        hidden = torch.nn.Linear(dimensions, min(_MAX_HIDDEN, max(1, _BYTES // (dimensions + 16))))
        output = torch.nn.Linear(hidden.out_features, 1 + len(COVERS))
        # A small cohort needs more decay, to keep the network from learning its members.
        decay = 0.05 * max(1, 30_000 / count)
        optimizer = torch.optim.AdamW([*hidden.parameters(), *output.parameters()], 0.01, weight_decay=decay)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps, pct_start=0.1)
        for rows in torch.randint(count, (steps, _BATCH)):
            predicted = output(hidden(inputs[rows]).relu().square())
            loss = F.smooth_l1_loss(predicted[:, 0], targets[rows], beta=0.3)
            loss += _COVER_LOSS * F.binary_cross_entropy_with_logits(predicted[:, 1:], covered[rows])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    scale = np.array([deviation, *[1] * len(COVERS)])
    shift = np.array([mean, *[_COVER_ODDS] * len(COVERS)])
    return CrowdingNet.from_floats(
        hidden_weight=gain * hidden.weight.detach().numpy().T,
        hidden_bias=hidden.bias.detach().numpy(),
        output_weight=scale * output.weight.detach().numpy().T,
        output_bias=scale * output.bias.detach().numpy() + shift,
    )
