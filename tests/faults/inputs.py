"""Datasets and results for the tests of faults."""

import csv
import json
import zipfile
from pathlib import Path

from facelet.data.synthetic import draw_face
from helpers import encoded, real, write_files

OWN = """
from torch import nn

class Scaled(nn.Module):
    def forward(self, x):
        return {pixels} / 255

def net(config, size):
    last = nn.Linear({width} * 64, config.embedding)
    return nn.Sequential(Scaled(), nn.Conv2d(3, {width}, 7, 7), nn.ReLU(), nn.Flatten(), last)
"""


def drawn_people(folder, people, pictures=4, name="p{}"):
    files = {
        f"{name.format(place)}/{i}.png": encoded(draw_face(person, i))
        for place, person in enumerate(people)
        for i in range(pictures)
    }
    return write_files(Path(folder), files)


def real_people(archive, count):
    """The photos of the first people in a dataset who have six or more."""
    found, opened = {}, zipfile.ZipFile(real("FACELET_DATA", archive))
    for name in opened.namelist():
        found.setdefault(name.rpartition("/")[0], []).append(name)
    return [list(map(opened.read, names)) for names in found.values() if len(names) >= 6][:count]


def numbered(folder, people, photos, first=0):
    files = {f"{first + n}/{i}.webp": photo for n, own in enumerate(people) for i, photo in enumerate(own[photos])}
    return write_files(Path(folder), files)


def stored(folder="results"):
    return [json.loads(path.read_text()) for path in sorted(Path(folder).glob("*.json"))]


def only_suite(folder="results"):
    (result,) = stored(folder)
    (suite,) = result["suites"].values()
    return suite


def main_table():
    with open("report/accuracy_and_latency.csv") as file:
        return list(csv.DictReader(file))
