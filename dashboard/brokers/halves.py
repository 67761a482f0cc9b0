"""An action's broker half is `prepare(order, context)`, in a module named after the action."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from dashboard.actions import ACTIONS
from dashboard.brokers.base import Operation


def halves_in(package: str) -> dict[str, Callable[[Any, Any], Operation]]:
    """By action, for those that this broker has. Each is imported when it is first used."""
    modules = {name: f"{package}.{name.replace('-', '_')}" for name in ACTIONS}
    return {name: partial(_prepare, each) for name, each in modules.items() if find_spec(each)}


def _prepare(module: str, order: Any, context: Any) -> Operation:
    operation: Operation = import_module(module).prepare(order, context)
    return operation
