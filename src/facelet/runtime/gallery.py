"""Enrolled people, in one SQLite file. It holds embeddings and names, and never a photo."""

import contextlib
import json
import secrets
import sqlite3
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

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
            embedder is None or embedder.space == space,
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
        finally:
            self._index = None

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

    def _person(self, slot: bytes, sealed: bytes) -> Person:
        head, _, body = self._vault.open(sealed, slot).partition(b"\n")
        name, angles = json.loads(head)
        return Person(name, np.frombuffer(body, "<f4").reshape(-1, self.dimensions), tuple(angles))

    def people(self) -> list[Person]:
        with self._errors():
            rows = self._database.execute("SELECT slot, record FROM people").fetchall()
        return sorted((self._person(*row) for row in rows), key=lambda person: person.name)

    def get(self, name: str) -> Person | None:
        slot = self._vault.slot(clean_name(name))
        with self._errors():
            row = self._database.execute("SELECT record FROM people WHERE slot = ?", (slot,)).fetchone()
        return row and self._person(slot, row[0])

    def put(self, person: Person) -> None:
        """Add a person, or replace all their views."""
        name, vectors = clean_name(person.name), person.vectors
        fits = vectors.shape == (len(person.angles), self.dimensions) and len(vectors) > 0
        require(
            fits and np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-3),
            f"{name} needs unit rows of {self.dimensions} values",
        )
        slot, record = (
            self._vault.slot(name),
            json.dumps([name, person.angles]).encode() + b"\n" + vectors.astype("<f4").tobytes(),
        )
        with self.writing():
            self._database.execute("REPLACE INTO people VALUES (?, ?)", (slot, self._vault.seal(record, slot)))

    def remove(self, name: str) -> None:
        with self.writing():
            removed = self._database.execute("DELETE FROM people WHERE slot = ?", (self._vault.slot(clean_name(name)),))
            require(removed.rowcount, f"{name} is not in {self.path}")

    def index(self) -> tuple[list[str], Floats]:
        """The owner of every vector, and the vectors. They are read again only when the file has changed."""
        with self._errors():
            version = self._database.execute("PRAGMA data_version").fetchone()
        if self._index is None or self._index[0] != version:
            people = self.people()
            vectors = np.concatenate([np.empty((0, self.dimensions), np.float32), *(each.vectors for each in people)])
            self._index = version, [person.name for person in people for _ in person.vectors], vectors
        return self._index[1:]
