"""An action's broker half is `prepare(order, context)`, in a module named after the action."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from dashboard.actions import ACTIONS
from dashboard.brokers.base import Operation


def halves_in(package: str) -> dict[str, Callable[[Any, Any], Operation]]:
    """By action, for those that this broker has."""
    modules = {name: f"{package}.{name.replace('-', '_')}" for name in ACTIONS}
    return {name: import_module(each).prepare for name, each in modules.items() if find_spec(each)}
