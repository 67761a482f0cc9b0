"""The fixtures, and comparing an answer with the one that the release gave."""

import json
from pathlib import Path

FIXTURES = Path(__file__).parent / "fixtures"
FOLDER, OPENAPI, SURFACE = (
    json.loads((FIXTURES / f"{name}.json").read_text()) for name in ("folder", "openapi", "surface")
)


def without_additions(today, released):
    """`today` less the fields that the release did not have, at any depth."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {k: without_additions(v, released[k]) for k, v in today.items() if k in released}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(without_additions, today, released))
    return today
