"""Choose which views of a person to keep."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from facelet.runtime.alignment import head_angles
from facelet.runtime.embedder import unit
from facelet.runtime.engines import Floats
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.gallery import Gallery, Person, clean_name
from facelet.runtime.images import Pixels
from facelet.runtime.matching import Lineup
from facelet.runtime.recognizer import Recognizer, View

ANGLES = ("front", "left", "right", "up", "down")
MAX_VIEWS = 8
"""Kept for each person. Every view also raises the threshold a little, so more would not help."""
MAX_PICTURES = 2000

_TURNED = 14.0, 4.5  # degrees of yaw and pitch as estimated from landmarks, which understate pitch most
_SAME_VIEW = 0.9


@dataclass(frozen=True)
class Enrolled:
    name: str
    views: int
    """Now in the gallery, earlier ones included."""
    missing: list[str]
    dropped: dict[str, str]
    """The reason for each picture that could not be used."""
    resembles: str | None
    """Someone else in the gallery whom these views match."""


def angle_of(view: View) -> str:
    """Left and right are the person's own."""
    if view.face is None:
        return "unknown"
    yaw, pitch = np.divide(head_angles(view.face.landmarks), _TURNED)
    if max(abs(yaw), abs(pitch)) < 1:
        return "front"
    if abs(yaw) >= abs(pitch):
        return "left" if yaw > 0 else "right"
    return "up" if pitch > 0 else "down"


def _agreeing(recognizer: Recognizer, vectors: Floats, earlier: int) -> np.ndarray:
    """vectors: (N, D), of which the first `earlier` are enrolled already. Gives (N,): which show the person.

    Those are the ones that match the earlier views, or else the views that most others match.
    """
    if earlier:
        core = np.arange(len(vectors)) < earlier
    else:
        matches = recognizer.matcher.scores(vectors, vectors) >= recognizer.threshold()
        np.fill_diagonal(matches, True)
        core = matches[matches.sum(1).argmax()]
    centre = unit(vectors[core].mean(0))
    agreeing: np.ndarray = core | [recognizer.same(vector, centre) for vector in vectors]
    return agreeing


def _resembled(recognizer: Recognizer, gallery: Gallery, person: Person) -> str | None:
    """Someone else in the gallery for whom this person would be taken."""
    owners, views = gallery.index()
    if person.name in owners:
        others = [owner != person.name for owner in owners]
        owners = list(itertools.compress(owners, others))
        views = views[others]
    if not owners:
        return None
    lineup = Lineup(recognizer.matcher, views, owners)
    for vector in person.vectors:
        best, verdict = lineup.search(vector, recognizer.far)
        if verdict.same:
            return owners[best]
    return None


def _varied(vectors: Floats, angles: list[str]) -> list[int]:
    """The most typical view at each angle, then those least like any chosen."""
    typical = vectors @ vectors.mean(0)
    chosen = [
        max((i for i, own in enumerate(angles) if own == angle), key=typical.__getitem__)
        for angle in dict.fromkeys(angles)
    ]
    while len(chosen) < MAX_VIEWS and (likeness := (vectors @ vectors[chosen].T).max(1)).min() < _SAME_VIEW:
        chosen.append(int(likeness.argmin()))
    return chosen


def _some(views: dict[str, View], dropped: dict[str, str]) -> dict[str, View]:
    label, reason = next(iter(dropped.items()), ("", "no pictures"))
    others = f" (and none of the {len(dropped) - 1} other pictures can be used)" if len(dropped) > 1 else ""
    require(views, f"{label}: {reason}{others}")
    return views


def good_views(
    recognizer: Recognizer, pictures: Iterable[tuple[str, Pixels | Callable[[], Pixels]]], which: int | None = None
) -> tuple[dict[str, View], dict[str, str]]:
    """The usable view in each labelled picture, and the reason for each other picture. It raises if none is usable.

    A picture may be a function that reads it. One that cannot be read is then dropped like any other.
    """
    views, dropped = {}, {}
    for count, (label, image) in enumerate(pictures):
        require(count < MAX_PICTURES, f"over the limit of {MAX_PICTURES} pictures for one enrolment")
        try:
            view = recognizer.subject(image() if callable(image) else image, which)
            require(not view.problem, str(view.problem))
            views[label] = view
        except FaceletError as error:
            dropped[label] = str(error).removeprefix(f"{label}: ")
    return _some(views, dropped), dropped


def enrol(
    recognizer: Recognizer,
    gallery: Gallery,
    name: str,
    views: dict[str, View],
    dropped: dict[str, str],
    *,
    replace: bool = False,
) -> Enrolled:
    """Add what `good_views` found to a person's views, or with `replace` start them afresh."""
    name = clean_name(name)
    dropped = dropped | {label: view.problem for label, view in views.items() if view.problem}
    views = _some({label: view for label, view in views.items() if not view.problem}, dropped)
    new = np.array([view.vector for view in views.values()])
    with gallery.writing():
        earlier = (None if replace else gallery.get(name)) or Person(name, new[:0], ())
        vectors = np.r_[earlier.vectors, new]
        known = len(earlier.angles)
        agreeing = _agreeing(recognizer, vectors, known)
        require(
            agreeing[known:].any(),
            f"these pictures do not match the {name} who is enrolled: use another name, or replace",
        )
        require(known or 2 * agreeing.sum() > len(vectors), f"the pictures do not agree on who {name} is")
        angles = [
            angle
            for angle, agrees in zip([*earlier.angles, *map(angle_of, views.values())], agreeing, strict=True)
            if agrees
        ]
        chosen = _varied(vectors[agreeing], angles)
        person = Person(name, vectors[agreeing][chosen], tuple(angles[i] for i in chosen))
        resembles = _resembled(recognizer, gallery, person)
        gallery.put(person)
    odd = {
        label: "does not match the other pictures"
        for label, agrees in zip(views, agreeing[known:], strict=True)
        if not agrees
    }
    return Enrolled(
        name, len(chosen), [angle for angle in ANGLES if angle not in person.angles], dropped | odd, resembles
    )
