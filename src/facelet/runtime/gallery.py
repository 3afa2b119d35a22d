"""Enrolled people, in one SQLite file. It holds embeddings and names, and never a photo."""

import contextlib
import itertools
import json
import secrets
import sqlite3
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import Floats
from facelet.runtime.errors import FaceletError, check_format, require
from facelet.runtime.files import StrPath
from facelet.runtime.vault import LockedVault, Vault

FORMAT = 1
MAX_NAME = 200

_SCHEMA = (
    "CREATE TABLE about (format INTEGER, model TEXT, space TEXT, dimensions INTEGER, salt BLOB, proof BLOB)",
    "CREATE TABLE people (slot BLOB PRIMARY KEY, record BLOB NOT NULL)",
)


@dataclass(frozen=True, eq=False)
class Person:
    name: str
    vectors: Floats
    """A unit row for each view."""
    angles: tuple[str, ...]
    """Which way the head faced in each."""


def clean_name(name: str) -> str:
    name = unicodedata.normalize("NFC", " ".join(name.split()))
    printable = not any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
    require(0 < len(name) <= MAX_NAME and printable, f"a name needs 1 to {MAX_NAME} printable characters")
    return name


class Gallery:
    """Several processes may use one file at once. Within a process, use one instance a thread, or a lock."""

    def __init__(
        self, path: StrPath, embedder: Embedder | None = None, *, key: str | None = None, create: bool = False
    ) -> None:
        """`embedder` is checked against the one that made the gallery. Listing and removing need none."""
        self.path = Path(path)
        require(create or self.path.is_file(), f"{path} does not exist: enrol someone first")
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(0o600)  # SQLite gives its journal the same mode
        self._index: tuple[object, list[str], Floats] | None = None
        self._changes: dict[str, Floats] = {}
        """What this connection has written since the index was made."""
        with self._errors():
            self._database = sqlite3.connect(self.path, timeout=30, isolation_level=None, check_same_thread=False)
            self._database.execute("PRAGMA secure_delete = ON")  # overwrite what is removed
            if create and embedder:
                self._create(embedder, key)
            about = self._database.execute("SELECT * FROM about").fetchone()
            check_format(about[0], FORMAT, path)
        self.model, space, self.dimensions, salt, proof = about[1:]
        require(not salt or key, f"{path} is encrypted: give its key")
        require(salt or not key, f"{path} is not encrypted, and a key cannot be added later: enrol into a new gallery")
        self._vault = LockedVault(key, salt) if key else Vault()
        self._vault.open(proof, space.encode())
        require(
            embedder is None or embedder.serves(space),
            f"{path} was made with other weights ({self.model}), whose embeddings cannot be compared with this model's",
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise FaceletError(f"{self.path} cannot be used as a gallery: {error}") from None

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Changes made within are stored together or not at all, and other writers wait."""
        if self._database.in_transaction:
            yield
            return
        try:
            with self._errors(), self._database:
                self._database.execute("BEGIN IMMEDIATE")
                yield
        except BaseException:
            self._index = None  # it may hold what was rolled back
            raise

    def _create(self, embedder: Embedder, key: str | None) -> None:
        with self.writing():
            if self._database.execute("SELECT 1 FROM sqlite_master").fetchone():
                return
            self.path.chmod(0o600)
            for statement in _SCHEMA:
                self._database.execute(statement)
            salt = secrets.token_bytes(16) if key else b""
            proof = (LockedVault(key, salt) if key else Vault()).seal(b"", embedder.space.encode())
            about = (FORMAT, embedder.path.name, embedder.space, embedder.dimensions, salt, proof)
            self._database.execute("INSERT INTO about VALUES (?, ?, ?, ?, ?, ?)", about)

    def _read(self, condition: str = "", *values: bytes) -> tuple[list[Any], Floats]:
        """Each record's name and angles, and all their vectors. Parsing them together is several times faster."""
        heads, bodies = [], bytearray()
        with self._errors():
            for slot, sealed in self._database.execute(f"SELECT slot, record FROM people {condition}", values):
                head, _, body = self._vault.open(sealed, slot).partition(b"\n")
                heads.append(head)
                bodies += body
        return json.loads(b"[" + b",".join(heads) + b"]"), np.frombuffer(bodies, "<f4").reshape(-1, self.dimensions)

    def people(self) -> list[Person]:
        heads, vectors = self._read()
        ends = itertools.accumulate(len(angles) for _, angles in heads)
        found = (
            Person(name, vectors[end - len(angles) : end], tuple(angles))
            for (name, angles), end in zip(heads, ends, strict=True)
        )
        return sorted(found, key=lambda person: person.name)

    def get(self, name: str) -> Person | None:
        heads, vectors = self._read("WHERE slot = ?", self._vault.slot(clean_name(name)))
        return next((Person(own, vectors, tuple(angles)) for own, angles in heads), None)

    def _note(self, name: str, vectors: Floats) -> None:
        if self._index:
            self._changes[name] = vectors.astype(np.float32)

    def put(self, person: Person) -> None:
        """Add a person, or replace all their views."""
        name = clean_name(person.name)
        vectors = person.vectors
        fits = vectors.shape == (len(person.angles), self.dimensions) and len(vectors) > 0
        require(
            fits and np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-3),
            f"{name} needs unit rows of {self.dimensions} values",
        )
        slot = self._vault.slot(name)
        record = json.dumps([name, person.angles]).encode() + b"\n" + vectors.astype("<f4").tobytes()
        with self.writing():
            self._database.execute("REPLACE INTO people VALUES (?, ?)", (slot, self._vault.seal(record, slot)))
            self._note(name, vectors)

    def remove(self, name: str) -> None:
        with self.writing():
            removed = self._database.execute("DELETE FROM people WHERE slot = ?", (self._vault.slot(clean_name(name)),))
            require(removed.rowcount, f"{name} is not in {self.path}")
            self._note(clean_name(name), np.empty((0, self.dimensions), np.float32))

    def index(self) -> tuple[list[str], Floats]:
        """The owner of every vector, and the vectors. They are read again only after another connection's change."""
        with self._errors():
            version = self._database.execute("PRAGMA data_version").fetchone()
        if self._index is None or self._index[0] != version:
            heads, vectors = self._read()
            self._index = version, [name for name, angles in heads for _ in angles], vectors
        elif self._changes:
            _, owners, vectors = self._index
            if not self._changes.keys().isdisjoint(owners):
                kept = [owner not in self._changes for owner in owners]
                owners = list(itertools.compress(owners, kept))
                vectors = vectors[kept]
            owners = owners + [name for name, rows in self._changes.items() for _ in rows]
            self._index = version, owners, np.concatenate([vectors, *self._changes.values()])
        self._changes = {}
        return self._index[1:]
