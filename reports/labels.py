"""Measuring text, and placing the names of points where they cover nothing."""

import math
import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

FONT_SIZE = 9
LINE_HEIGHT = 10
LONGEST_LABEL = 130
BESIDE = 6  # the gap between a point and a label that needs no leader line
CLEARANCE = 7
DISTANCES = (BESIDE, 10, 16, 24, 32, 44, 58, 74)
ANGLES = (0, 180, 35, 145, -35, -145, 90, -90, 62, 118, -62, -118)
DIRECTIONS = [(math.cos(angle), -math.sin(angle)) for angle in map(math.radians, ANGLES)]


class Box(NamedTuple):
    """A rectangle on a plot."""

    left: int
    top: int
    right: int
    bottom: int


class PointLabel(NamedTuple):
    """A point's name, and where it is written."""

    text: str
    x: int
    y: int  # the baseline
    leader: str  # path data from the point, where the label is not right beside it


@cache
def _character_width(char: str) -> float:
    """In ems, for Helvetica and its stand-ins, erring wide."""
    if unicodedata.east_asian_width(char) in "WF" or char in "WM@%…→↔—":
        return 1.0
    for chars, width in (("ijl'|", 0.23), ("ftI .,:;/![]", 0.29), ("r-()", 0.34), ("cksvxyz", 0.51), ("m", 0.84)):
        if char in chars:
            return width
    return 0.73 if char.isupper() or char == "w" else 0.57


def text_width(text: str, size: float) -> int:
    return math.ceil(size * sum(map(_character_width, text)))


def shorten(text: str, width: float, size: float) -> str:
    """Cut from the middle, as names in one study tend to differ at either end."""
    keep = min(len(text), int(width))
    short = text
    while keep and text_width(short, size) > width:
        keep -= 1
        short = f"{text[: (keep + 1) // 2]}…{text[len(text) - keep // 2 :]}"
    return short


class Canvas:
    """The pixels of a plot that are taken, one integer of bits a row, so that testing a box is a few ANDs."""

    def __init__(self, frame: Box) -> None:
        self.frame = frame
        self.rows = [0] * (frame.bottom + LINE_HEIGHT)

    def take(self, box: Box) -> None:
        bits = _bits(box)
        for row in range(box.top, box.bottom):
            self.rows[row] |= bits

    def holds(self, box: Box) -> bool:
        frame = self.frame
        return (
            frame.left <= box.left and box.right <= frame.right and frame.top <= box.top and box.bottom <= frame.bottom
        )

    def is_free(self, box: Box) -> bool:
        bits = _bits(box)
        return not any(row & bits for row in self.rows[box.top : box.bottom])

    def place(self, name: str, x: int, y: int) -> PointLabel | None:
        """Put a name at the nearest free spot to its point, or nowhere."""
        text = shorten(name, LONGEST_LABEL, FONT_SIZE)
        for distance, across, down, box in _spots(x, y, text_width(text, FONT_SIZE)):
            # Room at the far end, or the name would seem to belong to a point that sits there.
            clear = box._replace(
                left=box.left - CLEARANCE * (across < 0.1), right=box.right + CLEARANCE * (across > -0.1)
            )
            if not self.holds(box) or not self.is_free(clear):
                continue
            trail = [(round(x + across * step), round(y + down * step)) for step in range(BESIDE, distance + 1, 2)]
            # A leader may start among its neighbours in a crowd, but crosses nothing after that.
            if any(self.rows[row] >> column & 1 for column, row in trail[2:-1]):
                continue
            self.take(box._replace(left=box.left - 2, right=box.right + 2))
            for column, row in trail:
                self.take(Box(column - 1, row - 1, column + 1, row + 1))
            leader = f"M{x} {y}L{trail[-1][0]} {trail[-1][1]}" if distance > BESIDE else ""
            return PointLabel(text, box.left, box.bottom - 2, leader)
        return None


def _bits(box: Box) -> int:
    return (1 << box.right) - (1 << box.left)


def _spots(x: int, y: int, width: int) -> Iterator[tuple[int, float, float, Box]]:
    for distance in DISTANCES:
        for across, down in DIRECTIONS[:2] if distance == BESIDE else DIRECTIONS:
            left = round(x + across * distance - width * (1 - _side(across)) / 2)
            top = round(y + down * distance - LINE_HEIGHT * (1 - down) / 2)
            yield distance, across, down, Box(left, top, left + width, top + LINE_HEIGHT)


def _side(across: float) -> int:
    return (across > 0.1) - (across < -0.1)
