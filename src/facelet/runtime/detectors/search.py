"""Find faces of any size without running the detector over every pixel.

A detector sees faces of about 10 to 300 pixels, and its cost grows with the area that it scans. So it scans
reduced copies, and then looks again at each face that was too small or too large for good landmarks.
"""

import itertools
import math

import cv2
import numpy as np

from facelet.runtime.detectors.base import Detector, Face, overlap
from facelet.runtime.images import Pixels, resize

# YuNet's landmarks are good on faces between these sizes, and measurably worse near 100 pixels.
_SHARP_SIDE = 44
_TOO_LARGE = 80
_CLOSE_SIDE = 64
_TIGHT = 128, 32  # longest side and border, for a face that fills its picture
_LEVEL = 10  # degrees
_TILT = 30  # degrees
_SMALL_PHOTO = 400
_MIDDLE = 96
_RIVAL = 0.75
_SEEN_SIDE = 15  # the smallest face that a scan finds reliably
_LONGEST = 960
_TILE = 1024
_CLEARLY_BETTER = 0.02  # in score
_QUARTER_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


class _CloseUp:
    """The surroundings of a face, at the size at which landmarks are best. One resize serves looks at any roll."""

    def __init__(self, image: Pixels, face: Face) -> None:
        self._face = face
        self._corner = np.maximum(0, face.centre - 1.3 * face.side).astype(int)
        right, bottom = np.maximum(0, face.centre + 1.3 * face.side).astype(int)
        part = image[self._corner[1] : bottom, self._corner[0] : right]
        self._size = np.array(part.shape[1::-1])
        self._pixels = None
        if part.size and face.side >= 1:
            self._pixels = resize(part, *np.maximum(1, np.rint(self._size * _CLOSE_SIDE / face.side)).astype(int))

    def look(self, detector: Detector, roll: float) -> Face | None:
        if self._pixels is None:
            return None
        face = self._face
        scaled = np.array(self._pixels.shape[1::-1])
        centre = (face.centre - self._corner) * scaled / self._size
        turn = cv2.getRotationMatrix2D(tuple(centre), roll, 1)
        turn[:, 2] += _CLOSE_SIDE - centre
        window = np.asarray(cv2.warpAffine(self._pixels, turn, (2 * _CLOSE_SIDE, 2 * _CLOSE_SIDE)), np.uint8)
        back = np.asarray(cv2.invertAffineTransform(turn), np.float64)
        found = [each.turned(back).mapped(self._size / scaled, self._corner) for each in detector.scan(window)]
        return min(
            (each for each in found if overlap(each, face) > 0.4),
            key=lambda each: math.dist(each.centre, face.centre),
            default=None,
        )


def look_closer(detector: Detector, image: Pixels, face: Face) -> Face | None:
    """Detect again in a window around `face`, turned upright and at the size at which landmarks are best."""
    return _CloseUp(image, face).look(detector, face.roll)


def settled(detector: Detector, image: Pixels, face: Face, scale: float) -> Face:
    """The best landmarks for a face that was detected at `scale`.

    A detector gives a tilted head nearly upright landmarks, and a lower score. Crops made from those are worthless,
    and even match other people's. So a doubtful face is looked at from several tilts, and on its side and head.
    """
    if not (_SHARP_SIDE <= face.side * scale <= _TOO_LARGE and abs(face.roll) < _LEVEL):
        face = look_closer(detector, image, face) or face
    if face.score >= detector.sure_score:
        return face
    tilted = _best_turn(detector, image, face, (-_TILT, _TILT))
    if tilted.score >= detector.sure_score and abs(tilted.roll) < 1.5 * _TILT:
        return tilted
    turned = _best_turn(detector, image, face, (90, 180, 270))
    if turned.score < tilted.score + _CLEARLY_BETTER and abs(tilted.roll) < 1.5 * _TILT:
        return tilted
    best = max((tilted, turned), key=lambda each: each.score)
    return _best_turn(detector, image, best, (-_TILT, _TILT))


def _best_turn(detector: Detector, image: Pixels, face: Face, turns: tuple[int, ...]) -> Face:
    """The face as the detector is surest of it, among these turns in degrees and none."""
    close_up = _CloseUp(image, face)
    previews = {turn: close_up.look(detector.preview, face.roll + turn) for turn in turns}
    better = {turn: seen.score for turn, seen in previews.items() if seen and seen.score > face.score}
    if not better:
        return face
    turn = max(better, key=lambda each: better[each])
    best = close_up.look(detector, face.roll + turn) or face
    return look_closer(detector, image, best) or best


def _scan_turned(detector: Detector, image: Pixels, quarters: int) -> list[Face]:
    turned = np.asarray(cv2.rotate(image, _QUARTER_TURNS[quarters]), np.uint8)
    middle, turned_middle = ((np.array(each.shape[1::-1]) - 1) / 2 for each in (image, turned))
    back = np.asarray(cv2.getRotationMatrix2D(tuple(turned_middle), -90 * quarters, 1), np.float64)
    back[:, 2] += middle - turned_middle
    return [face.turned(back) for face in detector.scan(turned)]


class _Turned(Detector):
    """Another detector, looking at the picture on either side or on its head, whichever it is surest of."""

    def __init__(self, detector: Detector) -> None:
        self.detector = detector

    def scan(self, image: Pixels) -> list[Face]:
        preview = self.detector.preview
        found = {quarters: _scan_turned(preview, image, quarters) for quarters in _QUARTER_TURNS}
        best = max(found, key=lambda quarters: sum(face.score for face in found[quarters]))
        if not found[best] or preview is self.detector:
            return found[best]
        return _scan_turned(self.detector, image, best)


def _on_their_side(detector: Detector, image: Pixels) -> list[Face]:
    """The faces of a photo that lies on its side or head, from the way up that the detector is surest of.

    A doubted upright face is no reason to skip this: in a turned photo it may be the background, far from the real one.
    """
    for side, border in (_TIGHT, (320, 0)):
        found, scale = _scan(_Turned(detector), image, side, border)
        faces = [settled(detector, image, face, scale) for face in found]
        if faces := [face for face in faces if face.score >= detector.sure_score - _CLEARLY_BETTER]:
            return faces
    return []


def _scan(detector: Detector, image: Pixels, longest: int, border: int = 0) -> tuple[list[Face], float]:
    scale = min(1.0, longest / max(1, *image.shape[:2]))
    return detector.scan_at(image, scale, border), scale


def _in_tiles(detector: Detector, image: Pixels, scale: float) -> list[Face]:
    """A scan whose memory does not grow with the image. Tiles overlap by more than the faces that it is for."""
    side = round(_TILE / scale)
    step = round((_TILE - 2 * _SHARP_SIDE) / scale)
    tops, lefts = (range(0, max(1, length - side + step), step) for length in image.shape[:2])
    found = []
    for top, left in itertools.product(tops, lefts):
        faces = detector.scan_at(image[top : top + side, left : left + side], scale)
        found += [face.mapped(1, np.array((left, top), np.float64)) for face in faces]
    return sorted(found, key=lambda face: -face.score)  # a face that a tile's edge has cut comes after the whole one


def search_faces(detector: Detector, image: Pixels, smallest: float | None = None) -> tuple[list[Face], float]:
    """Faces, largest first, and the side in pixels below which none was sought.

    It looks for faces down to `smallest`. By default that is 1/64 of the image's longer side, and then half as much
    again for as long as it finds faces near that size.
    """
    faces: list[Face] = []

    def add(found: list[Face], scale: float) -> None:
        for face in found:
            if all(overlap(face, known) < 0.5 for known in faces):
                faces.append(settled(detector, image, face, scale))

    for side, border in (_TIGHT, (320, 0), (_LONGEST, 0)):
        found, scale = _scan(detector, image, side, border)
        finest = side == _LONGEST or (scale == 1 and not border)
        # A coarse pass is trusted for large faces only: the next one sees the others better.
        add([face for face in found if finest or face.side * scale >= _SHARP_SIDE], scale)
        if finest:
            break
    if all(abs(face.roll) > 2 * _TILT or detector.doubts(face) for face in faces):
        faces += [
            face for face in _on_their_side(detector, image) if all(overlap(face, known) < 0.5 for known in faces)
        ]

    def may_miss_some() -> bool:
        if smallest:
            return _SEEN_SIDE / scale > smallest
        return any(face.side * scale < 1.5 * _SEEN_SIDE for face in faces) or (not faces and side == _LONGEST)

    while scale < 1 and may_miss_some():
        side = 2 * side
        scale = min(1, 2 * scale)
        add(_in_tiles(detector, image, scale), scale)
    return sorted(faces, key=lambda face: -face.area_in(image)), _SEEN_SIDE / scale


def find_faces(detector: Detector, image: Pixels) -> list[Face]:
    return search_faces(detector, image)[0]


def _in_the_middle(detector: Detector, image: Pixels) -> Face | None:
    """The usual case in a dataset, at half the cost: one large face, alone in the middle three quarters."""
    margin = np.array(image.shape[1::-1]) // 8
    middle = image[margin[1] : image.shape[0] - margin[1], margin[0] : image.shape[1] - margin[0]]
    found, scale = _scan(detector, middle, _MIDDLE)
    if len(found) != 1 or found[0].side * scale < _SHARP_SIDE:
        return None
    whole = (found[0].box[:2] >= 0).all() and (found[0].box[:2] + found[0].box[2:] <= middle.shape[1::-1]).all()
    return settled(detector, image, found[0].mapped(1, margin), scale) if whole else None


def find_subject(detector: Detector, image: Pixels) -> tuple[Face | None, bool]:
    """The largest and most central face, and whether another comes close enough to make that a guess."""
    size = np.array(image.shape[1::-1])

    def prominence(face: Face) -> float:
        return face.side * math.exp(-((math.hypot(*(face.centre / size - 0.5)) / 0.4) ** 2))

    def most_prominent(faces: list[Face]) -> tuple[Face, bool]:
        first, *others = sorted(faces, key=prominence, reverse=True)
        return first, bool(others) and prominence(others[0]) > _RIVAL * prominence(first)

    if size.max() <= _SMALL_PHOTO and (face := _in_the_middle(detector, image)):
        return face, False
    # On a large photo a finer first pass costs little beside the decoding.
    passes = ((128, 0), _TIGHT, (320, 0), (960, 0)) if size.max() <= _SMALL_PHOTO else ((320, 0), _TIGHT, (960, 0))
    # No pass enlarges the photo, so on a small one several would scan the same pixels.
    distinct = dict.fromkeys((min(side, max(image.shape[:2])), border) for side, border in passes)
    face, rivalled = None, False
    for side, border in distinct:
        found, scale = _scan(detector, image, side, border)
        if found:
            face, rivalled = most_prominent(found)
            face = settled(detector, image, face, scale)
            break
    if (face is None or detector.doubts(face)) and (turned := _on_their_side(detector, image)):
        return most_prominent(turned)
    return face, rivalled
