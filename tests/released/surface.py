"""Reads the names that a Queuedeck offers, in the same way from the release and from today's."""

import re

from prometheus_client.parser import text_string_to_metric_families


def flags(help_text):
    """Each flag in `--help`, and whether it takes a value."""
    found = re.findall(r"^  (?:-\w, )?(--[\w-]+)( \S)?", help_text, re.M)
    return {name: bool(value) for name, value in found}


def metrics(text):
    return {
        family.name: {"type": family.type, "labels": sorted(sample.labels)}
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def source_of(package):
    return "\n".join(file.read_text() for file in sorted(package.rglob("*.py")))
