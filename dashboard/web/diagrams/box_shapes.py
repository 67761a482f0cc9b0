"""The size of a box or a label, and where its text goes. No size depends on a queue's figures."""

from math import ceil
from typing import Literal, NamedTuple

from msgspec import Struct

from dashboard.web.diagrams.route_boxes import Box, Label, Member
from dashboard.web.diagrams.wrapping import cells, wrap

# In pixels. The widths of characters are those of the fonts in routes.css.
_NAME_CELL, _NAME_LINE = 7.25, 16
_SMALL_CELL, _SMALL_LINE = 6.65, 14
_PADDING = 11
_QUEUE_WIDTH = 204  # holds the longest line of figures
_FRAME, _HEADING, _FOOTER, _APART = 8, 30, 22, 12


class Wrapping(NamedTuple):
    """The longest lines, in characters."""

    queue: int
    exchange: int
    label: int


class Line(Struct):
    y: int
    style: Literal["title", "words", "key"]
    text: str
    before: str = ""  # of a name, what it shares with the others in its box
    after: str = ""


class Tile(Struct):
    """A member, placed within its box."""

    member: Member
    lines: list[Line]
    figures_y: int
    width: int
    height: int
    x: int = 0
    y: int = 0


class BoxShape(Struct):
    box: Box
    tiles: list[Tile]
    width: int
    height: int
    x: int = 0
    y: int = 0


class LabelShape(Struct):
    lines: list[Line]
    width: int
    height: int
    x: int = 0
    y: int = 0


def shape_box(box: Box, wrapping: Wrapping, columns: int = 1) -> BoxShape:
    tiles = [_tile(each, wrapping) for each in box.members]
    width = max(tile.width for tile in tiles)
    if box.size == 1:
        return BoxShape(box, tiles, width, tiles[0].height)
    width, y = max(width, _QUEUE_WIDTH if box.more else 0), _HEADING
    for start in range(0, len(tiles), columns):
        row = tiles[start : start + columns]
        height = max(tile.height for tile in row)
        for column, tile in enumerate(row):
            tile.x, tile.y = _FRAME + column * (width + _FRAME), y
            tile.width, tile.height = width, height
        y += height + _APART
    footer = _FOOTER if box.more else 2
    return BoxShape(box, tiles, columns * (width + _FRAME) + _FRAME, y + footer)


def shape_label(label: Label, wrapping: Wrapping) -> LabelShape:
    lines = _small_lines(label, wrapping.label, 14)
    if not lines:
        return LabelShape([], 0, 0)
    return LabelShape(lines, _small_width(lines) + 10, len(lines) * _SMALL_LINE + 6)


def _tile(member: Member, wrapping: Wrapping) -> Tile:
    stop, shared = member.stop, member.shared
    room = wrapping.queue if stop.kind == "queue" else wrapping.exchange
    name = "✕ Dead end" if stop.kind == "nowhere" else stop.name
    lines, at = [], 0
    for index, text in enumerate(wrap(name, room)):
        start, end = max(0, shared[0] - at), max(0, len(name) - shared[1] - at)
        y = 19 + index * _NAME_LINE
        lines.append(Line(y, "title", text[start:end], text[:start], text[end:]))
        at += len(text)
    width = ceil(max(cells(each.before + each.text + each.after) for each in lines) * _NAME_CELL)
    bottom = figures_y = lines[-1].y + _NAME_LINE
    if stop.kind != "queue":
        what = stop.detail if stop.kind == "nowhere" else f"{stop.detail} exchange".strip()
        lines += _small_lines(Label((what,)), max(room, 16 * (stop.kind == "nowhere")), bottom)
        bottom = lines[-1].y
    for note in member.notes:
        lines += _small_lines(note, room + 2, bottom + _SMALL_LINE, f"{note.key_name} ")
        bottom = lines[-1].y
    width = max(width, _small_width([each for each in lines if each.style != "title"]))
    least = _QUEUE_WIDTH if stop.kind == "queue" else 0
    return Tile(member, lines, figures_y, max(least, width + 2 * _PADDING), bottom + 14)


def _small_lines(label: Label, room: int, y: int, before_key: str = "") -> list[Line]:
    lines = [Line(0, "words", text) for words in label.words for text in wrap(words, room)]
    for key in label.keys:
        if cells(before_key + key) <= room:
            lines.append(Line(0, "key", key, before_key))
        else:
            lines += [Line(0, "key", "", before_key)] if before_key else []
            lines += [Line(0, "key", text) for text in wrap(key, room)]
    lines += [Line(0, "words", label.rest)] if label.rest else []
    for index, line in enumerate(lines):
        line.y = y + index * _SMALL_LINE
    return lines


def _small_width(lines: list[Line]) -> int:
    return ceil(max((cells(each.before + each.text) for each in lines), default=0) * _SMALL_CELL)
