"""The flash partition in which Espressif's esp-face keeps enrolled people: a 4096-byte header, then 512 floats each."""

import struct
from collections.abc import Sequence

import numpy as np

from facelet.runtime.embedder import unit
from facelet.runtime.errors import require
from facelet.runtime.gallery import Person

VALUES = 512
MAX_PEOPLE = 255
USUAL_CAPACITY = 7
USUAL_CONFIRMATIONS = 5

_FLAG = struct.pack("<i", 12138)
_HEADER = 4096
_NAME = 16


def to_flash(
    people: Sequence[Person],
    *,
    named: bool = True,
    capacity: int = USUAL_CAPACITY,
    confirmations: int = USUAL_CONFIRMATIONS,
) -> bytes:
    """Each person becomes the mean of their views. A shorter embedding is filled up with zeros, which keeps cosines.

    The layout without names stores `capacity` and `confirmations`, and the firmware asserts that they are its own.
    """
    require(0 < len(people) <= MAX_PEOPLE, f"Espressif's layout holds 1 to {MAX_PEOPLE} people, not {len(people)}")
    vectors = unit([person.vectors.mean(0) for person in people])
    require(
        vectors.shape[1] <= VALUES, f"Espressif's layout holds {VALUES} values, and this model gives {vectors.shape[1]}"
    )
    if named:
        for person in people:
            require(len(person.name.encode()) < _NAME, f"the name {person.name} is over Espressif's {_NAME - 1} bytes")
        header = bytes([len(people)]) + b"".join(person.name.encode().ljust(_NAME, b"\0") for person in people)
    else:
        advice = "give --capacity, and the same size to the firmware's face_id_init"
        require(len(people) <= capacity, f"{len(people)} people do not fit a list of {capacity}: {advice}")
        head = 0
        tail = len(people) % capacity
        header = bytes([head, tail, len(people), capacity, confirmations]) + bytes(7)
    values = np.pad(vectors, ((0, 0), (0, VALUES - vectors.shape[1]))).astype("<f4")
    return (_FLAG + header).ljust(_HEADER, b"\xff") + values.tobytes()


def from_flash(content: bytes, dimensions: int, *, named: bool = True) -> list[Person]:
    """The two layouts share their flag, so the caller says which it is. Without names, people are called by slot."""
    require(
        content[:4] == _FLAG and len(content) >= _HEADER,
        "this is not an esp-face partition, or nobody is enrolled in it",
    )
    wrong = f"it is damaged, or in the layout {'without' if named else 'with'} names"
    if named:
        slots = list(range(content[4]))
        fields = [content[5 + _NAME * slot :][:_NAME] for slot in slots]
        names = [field.partition(b"\0")[0].decode(errors="replace") for field in fields]
        require(
            all(b"\0" in field for field in fields) and all(name and name.isprintable() for name in names),
            f"the partition's names cannot be read: {wrong}",
        )
    else:
        head, _, count, size = content[4:8]
        require(head < size and count <= size, f"the partition's counts cannot be read: {wrong}")
        slots = [(head + place) % size for place in range(count)]
        names = [f"id{slot}" for slot in slots]
    require(slots, f"the partition lists nobody: it is empty, or {wrong.removeprefix('it is ')}")
    require(len(content) >= _HEADER + 4 * VALUES * (max(slots) + 1), f"the partition is cut short: {wrong}")
    vectors = np.frombuffer(content, "<f4", VALUES * (max(slots) + 1), _HEADER).reshape(-1, VALUES)[slots]
    require(np.isfinite(vectors).all() and vectors.any(1).all(), f"the partition's vectors cannot be read: {wrong}")
    require(
        dimensions <= VALUES and not vectors[:, dimensions:].any(),
        f"the partition was not made with a model of {dimensions} values",
    )
    rows = {name: [place for place, other in enumerate(names) if other == name] for name in names}  # a name may repeat
    return [
        Person(name, unit(vectors[places, :dimensions]), ("unknown",) * len(places)) for name, places in rows.items()
    ]
