"""A diagram as a nested list, for a screen that is too narrow for the picture."""

from collections import defaultdict

from msgspec import Struct

from dashboard.web.diagrams.route_boxes import Arrow, Box


class Step(Struct):
    arrow: Arrow | None  # how it is reached; None at the top
    box: Box
    is_repeat: bool  # the box is listed in full further up
    steps: list["Step"]


def outline(boxes: list[Box], arrows: list[Arrow]) -> list[Step]:
    """Every arrow once, and every box in full once."""
    leaving: dict[Box, list[Arrow]] = defaultdict(list)
    for arrow in sorted(arrows, key=lambda each: each.is_back):
        leaving[arrow.source].append(arrow)
    listed: set[Box] = set()

    def step(arrow: Arrow | None, box: Box) -> Step:
        if box in listed:
            return Step(arrow, box, True, [])
        listed.add(box)
        return Step(arrow, box, False, [step(each, each.target) for each in leaving[box]])

    fed = {arrow.target for arrow in arrows if not arrow.is_back}
    return [step(None, box) for box in boxes if box not in fed and box not in listed]
