"""The questions that can be asked of a suite. Each is one file, and is listed here."""

from typing import Any

from facelet.evaluation.protocols.angle import Angle
from facelet.evaluation.protocols.base import Entry, Headline, Protocol, Scored
from facelet.evaluation.protocols.disguised import Disguised
from facelet.evaluation.protocols.distance import Distance
from facelet.evaluation.protocols.identification import Identification
from facelet.evaluation.protocols.pose import Pose
from facelet.evaluation.protocols.profiles import Profiles
from facelet.evaluation.protocols.strangers import Strangers
from facelet.evaluation.protocols.templates import Templates
from facelet.evaluation.protocols.verification import Verification
from facelet.runtime.errors import require
from facelet.runtime.plugins import imported

__all__ = ["PROTOCOLS", "Entry", "Headline", "Protocol", "Scored", "name_of", "own_protocol"]

PROTOCOLS: dict[str, type[Protocol[Any]]] = {
    "pose": Pose,
    "angle": Angle,
    "profiles": Profiles,
    "templates": Templates,
    "distance": Distance,
    "identify": Identification,
    "strangers": Strangers,
    "disguised": Disguised,
    "verification": Verification,
}
"""By the name in result files, which is also the one after a suite's @. Users' own join them when they are named."""


def name_of(protocol: type[Protocol[Any]]) -> str:
    return next(name for name, each in PROTOCOLS.items() if each is protocol)


def own_protocol(target: str) -> type[Protocol[Any]]:
    protocol = imported(target, "protocol")
    require(isinstance(protocol, type) and issubclass(protocol, Protocol), f"protocol={target} is not a Protocol")
    return PROTOCOLS.setdefault(target.replace(":", "."), protocol)
