"""What a queue's page offers in each state of its tasks."""

from typing import get_args

from dashboard.actions import ACTIONS
from dashboard.model.queue import Queue
from dashboard.model.tasks import Tasks, TaskState


def tabs(tasks: Tasks) -> list[TaskState]:
    return [state for state in get_args(TaskState) if state in tasks.states]


def open_tab(tasks: Tasks, asked: str | None) -> str:
    """`failures` asks for whichever state holds the queue's failed tasks."""
    if asked is not None and asked in tasks.states:
        return asked
    failed = next((state for state in tasks.failed_states if tasks.states.get(state)), None)
    is_wanted = asked == "failures" or (
        failed in tasks.readable and not tasks.states.get("waiting")
    )
    return failed if failed and is_wanted else "waiting"


def is_listed(queue: Queue, state: str) -> bool:
    """False for a state that the queue has, but whose tasks are at most counted."""
    tasks = queue.tasks
    return not tasks or state == "waiting" or state in tasks.readable or state not in tasks.states


def buttons(queue: Queue, state: str) -> dict[str, str]:
    """The actions on messages in that state, each with its label."""
    by_state = queue.tasks.actions if queue.tasks else {}
    return {
        name: "Run now" if name == "retry" and state != "failed" else name.capitalize()
        for name, action in ACTIONS.items()
        if action.is_in_toolbar
        and name in queue.can
        and state in by_state.get(name, () if name == "retry" else ("waiting", "pending"))
    }
