"""Rotate: search a queue that a look would harm, by moving each message to its tail."""

from dashboard.actions.message_action import MessageAction
from dashboard.model.jobs import Plan


class Rotate(MessageAction, frozen=True, kw_only=True, tag="rotate"):
    removes = only_searches = True
    is_in_toolbar = False  # it takes the place of the search button

    @classmethod
    def button(cls, plan: Plan) -> str:
        return "Rotate and search"
