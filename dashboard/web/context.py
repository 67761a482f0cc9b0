"""What a view has to hand, and how it says who may call it."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from flask import current_app, g
from flask_htmx import HTMX

from dashboard.model.fleet import Fleet
from dashboard.model.settings import UserRole
from dashboard.model.user import User
from dashboard.services.services import Services

F = TypeVar("F", bound=Callable[..., Any])
htmx = HTMX()


def services() -> Services:
    found: Services = current_app.extensions["services"]
    return found


def fleet() -> Fleet:
    """The one moment that this request shows."""
    if "fleet" not in g:
        g.fleet = services().monitor.fleet()
    found: Fleet = g.fleet
    return found


def show_past(at: float | None) -> None:
    """From here on, this request shows that time. With None it stays in the present."""
    if at is not None:
        g.fleet = services().monitor.fleet_at(at)


def user() -> User:
    found: User = g.user
    return found


def allow(role: UserRole | Literal["anyone"]) -> Callable[[F], F]:
    """Every view needs this. One without it is closed to everybody."""

    def decorate(view: F) -> F:
        vars(view)["role"] = role
        return view

    return decorate
