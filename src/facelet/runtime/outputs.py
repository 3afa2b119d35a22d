"""How every command writes its results: all at once, and only over what facelet made there before."""

import contextlib
import os
import signal
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from facelet.runtime.errors import require
from facelet.runtime.files import atomic

MARK = b"made by facelet"
"""A picture or video that facelet wrote has this at its very end, where viewers do not look."""


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C takes effect once the block has ended."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pressed: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
    if pressed:
        signal.raise_signal(signal.SIGINT)


class Outputs:
    """The files that one command writes into a folder, which may hold the user's own files too."""

    def __init__(self, folder: Path, ours: Collection[str] = ()) -> None:
        """`ours` names what an earlier run of the command made there, as the folder's own record tells."""
        self.folder = folder
        self.ours = {name for name in ours if not Path(name).is_absolute() and ".." not in Path(name).parts}

    @classmethod
    def marked(cls, path: Path) -> "Outputs":
        """For one picture or video, which is facelet's if it ends in `MARK`."""
        if not path.is_file() or path.stat().st_size < len(MARK):
            return cls(path.parent)
        with path.open("rb") as file:
            file.seek(-len(MARK), os.SEEK_END)
            return cls(path.parent, [path.name] if file.read() == MARK else [])

    def check(self, names: Iterable[str]) -> None:
        """Call this before the slow work, so that a refusal costs nothing."""
        require(not self.folder.is_file(), f"{self.folder} is a file, not a folder")
        foreign = [name for name in names if name not in self.ours and os.path.lexists(self.folder / name)]
        require(
            not foreign,
            f"{self.folder / min(foreign, default='')} exists, and is not what this command wrote before"
            + (f" (nor are {len(foreign) - 1} more)" if len(foreign) > 1 else "")
            + ": move it away, or write elsewhere",
        )

    def write(self, contents: Mapping[str, bytes | str], *, whole: bool = False) -> None:
        """Nothing is replaced until all is on the disk. If this is the `whole` output, earlier files are removed."""
        self.check(contents)
        with contextlib.ExitStack() as staged:
            for name, content in reversed(list(contents.items())):  # they take their places in the given order
                partial = staged.enter_context(atomic(self.folder / name))
                with partial.open("wb") as file:
                    file.write(content.encode() if isinstance(content, str) else content)
                    file.flush()
                    os.fsync(file.fileno())
            with uninterrupted():
                staged.close()
                if whole:
                    for name in self.ours - set(contents):
                        (self.folder / name).unlink(missing_ok=True)
        self.ours |= set(contents)

    def adopt(self, source: Path, names: Collection[str]) -> None:
        """Move these files in from a folder on the same disk, in order."""
        self.check(names)
        self.folder.mkdir(parents=True, exist_ok=True)
        with uninterrupted():
            for name in names:
                (source / name).replace(self.folder / name)
