"""Drawn faces for the demo and the tests. No real person is in them, and they teach nothing about real faces."""

import zipfile
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike

from facelet.runtime.files import atomic
from facelet.runtime.images import CROP, Pixels, resize

_OVERSAMPLE = 2


def draw_face(person: int, picture: int) -> Pixels:
    """An aligned crop. `person` fixes geometry and colours; `picture` varies pose, expression, light and backdrop."""
    who = np.random.default_rng([1, person]).uniform
    shot = np.random.default_rng([2, person, picture]).uniform
    skin = np.array([250, 205, 175]) * who(0.35, 1) + who(-14, 14, 3)
    hair = who(10, 190) * who(0.55, 1, 3)
    iris = who(20, 170, 3)
    lips = skin * who(0.55, 0.9) + (who(10, 60), -15, -8)
    yaw = shot(-0.45, 0.45)
    pitch = shot(-0.25, 0.25)
    smile = shot(0.6, 1.8)
    gaze = shot(-2, 2)
    canvas = np.full((CROP * _OVERSAMPLE, CROP * _OVERSAMPLE, 3), shot(0, 255, 3), np.uint8)

    def oval(x: float, y: float, depth: float, axes: ArrayLike, colour: ArrayLike, tilt: float = 0) -> None:
        """An ellipse `x` from the midline and `depth` in front of the eyes, as the turned head shows it."""
        centre = np.array([CROP / 2 + x * np.cos(yaw) + depth * np.sin(yaw), y - depth * np.sin(pitch)])
        box = (tuple(centre * _OVERSAMPLE), tuple(np.array(axes) * 2 * _OVERSAMPLE), tilt)
        cv2.ellipse(canvas, box, np.clip(colour, 0, 255).tolist(), cv2.FILLED, cv2.LINE_AA)

    width, chin = who(33, 44), who(44, 54)
    oval(0, who(38, 60), -26, (width + who(3, 11), who(42, 62)), hair)
    oval(0, 62, -16, (width, chin), skin)
    oval(who(-14, 14), who(6, 17), -10, (width, who(10, 19)), hair, who(-15, 15))
    if who() < 0.25:
        oval(0, 100, -4, (width * 0.62, who(9, 16)), (hair + skin) / 2)
    eye_x = who(15, 20)
    eye = (who(5.5, 9), who(2.6, 5))
    brow_y = who(38, 45)
    brow = (who(6, 11), who(0.8, 2.6))
    slant = who(-16, 16)
    for side in (-1, 1):
        oval(side * eye_x, 51.6, 0, eye, (240, 238, 232), side * slant / 2)
        oval(side * eye_x + gaze, 51.6, 1, (eye[1], eye[1]), iris)
        oval(side * eye_x + gaze, 51.6, 1, (1.3, 1.3), (10, 10, 10))
        oval(side * eye_x, brow_y - smile, 3, brow, hair * 0.7, side * slant)
    nose_y = who(68, 75)
    nose = who(4.5, 10)
    oval(0, nose_y - 8, 9, (nose / 2, 11), skin * 0.9)
    oval(0, nose_y, 16, (nose, who(3, 5.5)), skin * 0.78)
    mouth_y = who(87, 95)
    mouth = np.array([who(10, 18), who(2.2, 5)])
    oval(0, mouth_y, 4, mouth * (1, smile), lips)
    oval(0, mouth_y, 4, (mouth[0] * 0.8, smile * 0.8), (50, 15, 20))
    oval(who(-27, 27), who(58, 86), 0, (1.5, 1.5), skin * 0.45)

    roll = cv2.getRotationMatrix2D((CROP, CROP), shot(-7, 7), shot(0.94, 1.06))
    turned = cv2.warpAffine(canvas, roll, canvas.shape[:2], borderMode=cv2.BORDER_REPLICATE)
    ramp = np.linspace(-1, 1, CROP)
    light = shot(0.65, 1.15) + shot(-0.3, 0.3) * ramp[None, :, None] + shot(-0.15, 0.15) * ramp[:, None, None]
    lit = resize(np.asarray(turned), CROP, CROP) * light * shot(0.93, 1.07, 3)
    return np.asarray(np.clip(lit, 0, 255), np.uint8)


def write_faces(path: Path, people: range, pictures: int) -> None:
    """A zip of identity folders."""
    with atomic(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for person in people:
            for picture in range(pictures):
                encoded = cv2.imencode(".jpg", draw_face(person, picture)[..., ::-1])[1].tobytes()
                archive.writestr(zipfile.ZipInfo(f"drawn_{person:06d}/{picture:03d}.jpg"), encoded)
