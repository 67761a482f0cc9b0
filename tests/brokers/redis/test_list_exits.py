"""Whether what left a list or a schedule was dropped, or may have been consumed."""

import time

import pytest

from tests.support.deployments import restart
from tests.support.waiting import wait_for

TASKS = [f"task {n}" for n in range(50)]


def exits(figures):
    assert figures.exits.finished == 0
    return figures.exits.dropped, figures.exits.unproven


def expire(client):
    client.pexpire("jobs", 1)
    wait_for(lambda: not client.exists("jobs"))


def evict(client):
    client.config_set("maxmemory-policy", "allkeys-random"), client.config_set("maxmemory", 1)
    wait_for(lambda: not client.dbsize())
    client.config_set("maxmemory", 0)


@pytest.mark.parametrize(
    ("remove", "expected"),
    [
        (lambda client: client.delete("jobs"), (50, 0)),
        (lambda client: client.unlink("jobs"), (50, 0)),
        (lambda client: client.flushdb(), (50, 0)),
        (lambda client: client.ltrim("jobs", -10, -1), (40, 0)),
        (expire, (50, 0)),
        (evict, (50, 0)),
        (lambda client: [client.lpop("jobs") for _ in TASKS], (0, 50)),
        (lambda client: (client.lpop("jobs", 50), client.delete("lock")), (0, 50)),
        (lambda client: (client.lpop("jobs", 50), client.save(), client.delete("x")), (0, 50)),
        (lambda client: client.eval("while redis.call('RPOP', 'jobs') do end", 0), (0, 50)),
        (lambda client: (client.lrange("jobs", 0, 9), client.ltrim("jobs", 10, -1)), (0, 10)),
        (lambda client: (client.lrange("jobs", 0, -1), client.delete("jobs")), (0, 50)),
        (lambda client: client.lrem("jobs", 1, TASKS[0]), (0, 1)),
        (lambda client: (client.rename("jobs", "mine"), client.delete("mine")), (0, 50)),
        (lambda client: (client.delete("jobs"), client.config_resetstat()), (0, 50)),
    ],
)
def test_only_what_no_consumer_can_have_taken_is_dropped(
    client, redis_server, watch, remove, expected
):
    client.rpush("jobs", *TASKS)
    polled = watch(redis_server.url)
    polled.poll(), polled.poll()
    remove(client)
    assert exits(polled.figures("jobs")) == expected


def test_a_deletion_shows_among_too_few_pops_to_explain_it(client, redis_server, watch):
    client.rpush("jobs", *TASKS)
    polled = watch(redis_server.url)
    polled.poll()
    for number in range(20):
        client.pipeline().rpush("other", number).lpop("other").incr("hits").execute()
    client.delete("jobs")
    dropped, unproven = exits(polled.figures("jobs"))
    assert 0 < dropped == 50 - unproven <= 30


def test_a_consumer_may_trim_long_after_it_read(client, redis_server, watch):
    client.rpush("jobs", *TASKS)
    polled = watch(redis_server.url)
    polled.poll()
    for batch in (1, 2):
        client.lrange("jobs", 0, 9)
        polled.poll(), polled.poll(600)
        client.ltrim("jobs", 10, -1)
        assert exits(polled.figures("jobs")) == (0, 10 * batch)


def test_without_the_servers_counters_nothing_is_dropped(client, redis_server, watch):
    client.execute_command("ACL", "SETUSER", "reader", "on", ">pw", "~*", "+@read")
    client.rpush("jobs", *TASKS)
    polled = watch(redis_server.url.replace("//", "//reader:pw@"))
    polled.poll()
    client.delete("jobs")
    assert exits(polled.figures("jobs")) == (0, 50)


def test_a_restart_drops_what_its_snapshot_lacks(servers, watch):
    server = servers.start()
    server.client.rpush("jobs", *TASKS[:30])
    server.client.rpush("drained", *TASKS)
    server.client.save()
    server.client.rpush("jobs", *TASKS[30:])
    polled = watch(server.url)
    polled.poll(), polled.poll()
    restart(server)
    assert exits(polled.figures("jobs")) == (20, 0)
    restart(server)
    server.client.lpop("drained", 50)
    assert exits(polled.figures("drained")) == (0, 50)


def test_schedules_and_frameworks_count_their_exits(client, redis_server, watch):
    client.zadd("delayed", dict.fromkeys(TASKS, time.time() - 5))
    client.sadd("_kombu.binding.celery", "celery\x06\x16\x06\x16celery")
    client.lpush("celery", *TASKS[:20])
    client.lpush("celery\x06\x163", *TASKS[20:])
    polled = watch(redis_server.url)
    polled.poll(), polled.poll()
    client.delete("celery\x06\x163")
    assert exits(polled.figures("celery")) == (30, 0)
    client.rpop("celery", 5), client.zpopmin("delayed", 8)
    queues = polled.poll()
    assert (exits(queues["celery"].figures), exits(queues["delayed"].figures)) == ((30, 5), (0, 8))
    polled.poll()
    client.delete("delayed")
    assert exits(polled.figures("delayed")) == (42, 8)
