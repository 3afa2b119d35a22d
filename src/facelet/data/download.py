"""Fetch LFW."""

import urllib.request
from pathlib import Path

from facelet.data.parallel import progress_bar
from facelet.runtime.errors import FaceletError, first_line, require
from facelet.runtime.files import atomic, sha256

# The copies that scikit-learn fetches, with the hashes that it pins.
MIRROR = "https://ndownloader.figshare.com/files"
LFW = {
    "pairs.txt": ("5976006", "ea42330c62c92989f9d7c03237ed5d591365e89b3e649747777b70e692dc1592"),
    "lfw.tgz": ("5976018", "055f7d9c632d7370e6fb4afc7468d40f970c34a80d4c6f50ffec63f5a8d536c0"),
}
MAX_BYTES = 2**30


def download(url: str, out: Path, expected: str) -> None:
    """A file that is there already is checked, and never replaced."""
    if out.exists():
        require(sha256(out) == expected, f"{out} exists and is not the official file: move it away first")
        return
    require(url.startswith(("https://", "http://")), f"{url} is not an http or https address")
    with atomic(out) as partial:
        try:
            with urllib.request.urlopen(url, timeout=60) as reply, partial.open("wb") as file, progress_bar() as bar:
                task = bar.add_task(out.name, total=reply.length)
                while block := reply.read(2**20):
                    bar.advance(task, file.write(block))
                    require(file.tell() <= MAX_BYTES, f"{url} sends more than {MAX_BYTES >> 30} GiB")
        except OSError as error:
            advice = f"Try again later, give --mirror URL, or put a copy of {out.name} in {out.parent}"
            raise FaceletError(f"{url} cannot be fetched: {first_line(error)}. {advice}") from None
        require(sha256(partial) == expected, f"{url} did not send {out.name}: its SHA-256 is wrong")


def download_lfw(folder: Path, mirror: str | None = None) -> None:
    """A `mirror` of your own serves the files by their names."""
    for name, (number, expected) in LFW.items():
        download(f"{mirror.rstrip('/')}/{name}" if mirror else f"{MIRROR}/{number}", folder / name, expected)
