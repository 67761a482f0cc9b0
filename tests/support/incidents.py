"""Incidents and notifications, as a program that uses the API and a webhook sees them."""

from contextlib import contextmanager

from tests.released.webhook import webhook
from tests.support.waiting import wait_for


def incidents(deck, subject=""):
    return [each for each in deck.ok("GET", "/incidents") if each["subject"].startswith(subject)]


def incident(deck, subject="", **fields):
    """Waits until the subject has just one incident, with these fields."""

    def found():
        listed = incidents(deck, subject)
        assert [{name: each[name] for name in fields} for each in listed] == [fields]
        return listed[0]

    return wait_for(found)


def ended(deck, subject=""):
    """Waits until the subject's only incident has ended, however it does."""
    (only,) = wait_for(lambda: (all_ := incidents(deck, subject)) and all_[0]["ending"] and all_)
    return only


def run_remedy(deck, of):
    return deck.run(deck.ok("POST", "/plans", of["remedy"]["request"]))


class Inbox:
    def __init__(self, port, received):
        self.settings = {"webhooks": [f"http://127.0.0.1:{port}/"], "gather": 0}
        self.received = received

    def entries(self, subject=""):
        """(`opened`, `worsened` or `cleared`, and the entry), in the order of their arrival."""
        return [
            (kind, entry)
            for sent in self.received
            for kind in ("opened", "worsened", "cleared")
            for entry in sent[kind]
            if entry["subject"].startswith(subject)
        ]

    def expect(self, subject, *kinds):
        def arrived():
            entries = self.entries(subject)
            assert tuple(kind for kind, _ in entries) == kinds
            return [entry for _, entry in entries]

        return wait_for(arrived)


@contextmanager
def inbox():
    with webhook() as (port, received):
        yield Inbox(port, received)
