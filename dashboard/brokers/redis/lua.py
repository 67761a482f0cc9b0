"""Loading Lua scripts."""

from pathlib import Path

_FOLDER = Path(__file__).with_name("scripts")


def load(*names: str) -> bytes:
    """Joins those of scripts/ that have these names."""
    return join(*(_FOLDER / f"{name}.lua" for name in names))


def join(*paths: Path) -> bytes:
    """Drops comments, since a script is sent whole each time so that Redis can never lack it."""
    source = "\n".join(path.read_text() for path in paths)
    lines = (line.partition("--")[0].strip() for line in source.splitlines())
    return "\n".join(filter(None, lines)).encode()
