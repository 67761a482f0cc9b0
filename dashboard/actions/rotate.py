"""Rotate: search a queue that a look would harm, by moving each message to its tail."""

from dashboard.actions.selecting import Selecting
from dashboard.model.jobs import Plan


class Rotate(Selecting, frozen=True, kw_only=True, tag="rotate"):
    removes = only_searches = True

    @classmethod
    def button(cls, plan: Plan) -> str:
        return "Rotate and search"
