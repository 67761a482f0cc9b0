"""A search asks for its next batch early, and still reads each message once."""

import pytest

from dashboard.brokers.redis.read.ahead import ReadAhead
from dashboard.messages.mask import Masks
from dashboard.messages.match import Search
from dashboard.messages.view import ViewRules
from dashboard.model.message import Selection

COUNT = 6000
FILL = {
    "list": "for n = 1, ARGV[1] do redis.call('RPUSH', KEYS[1], n) end",
    "stream": "for n = 1, ARGV[1] do redis.call('XADD', KEYS[1], '*', 'n', n) end",
}


@pytest.fixture
def sent_ahead(monkeypatch):
    """The address of the connection, for each read that was sent ahead."""
    sent, send = [], ReadAhead.send

    def noting(ahead, commands):
        send(ahead, commands)
        if ahead._connection:
            sent.append("{}:{}".format(*ahead._connection._sock.getsockname()))

    monkeypatch.setattr(ReadAhead, "send", noting)
    # However slow the machine, the sizes are not in doubt again before the search ends.
    monkeypatch.setattr("dashboard.brokers.redis.read.sizes._FRESH_SECONDS", 1000)
    return sent


@pytest.mark.parametrize("kind", FILL)
def test_consumers_and_cut_connections_between_batches(client, deck, sent_ahead, kind):
    client.eval(FILL[kind], 1, "orders", COUNT)
    queue_id = deck.queue("orders", length=COUNT)["id"]
    queue = deck.services.monitor.fleet().queue(queue_id)
    selection = Selection(matcher=Search("7", {}, ViewRules(Masks())))

    def consume():
        return client.lpop("orders", 50) if kind == "list" else client.xtrim("orders", COUNT - 50)

    def cut():
        return sent_ahead and client.client_kill_filter(addr=sent_ahead[-1])

    for disturb in (lambda: None, cut, consume):
        read, sent_ahead[:] = [], []
        for batch in deck.services.resources.broker("main").scan(queue, selection, None, None):
            messages = map(batch.message, range(len(batch.items)))
            read += [int(each.body or each.fields[0][1]) for each in messages]
            disturb()
        assert read == list(range(1, COUNT + 1))
        assert sent_ahead
