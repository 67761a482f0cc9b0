"""Every other feature, small and large, through the page, the API and the command line."""

import json
import statistics
import time

from benchmarks.measuring import Fleet, median_seconds, redis_at, serving, small_and_large, timed
from benchmarks.messages import finish
from benchmarks.past import write_a_week
from benchmarks.rabbitmq import THIRTY, fill_with_dead_letters
from benchmarks.viewers import p99, panel_times
from dashboard.demo.servers import RabbitServer
from tests.support.deck import address
from tests.support.program import queuedeck
from tests.support.rabbit import Vhost
from tests.support.streams import strand
from tests.support.traffic import repeating
from tests.support.waiting import wait_for


def features(folder):
    small = _on_redis(folder / "small", 10, 1000) | _on_rabbitmq(folder / "small", 10, 500)
    large = _on_redis(folder / "large", 1000, 100_000) | _on_rabbitmq(
        folder / "large", 1000, 50_000
    )
    return small_and_large(small, large)


def _uncached(program, path):
    def after_a_poll():
        last = program.ok("GET", "/queues?limit=1")["brokers"][0]["polled_at"]
        wait_for(lambda: program.ok("GET", "/queues?limit=1")["brokers"][0]["polled_at"] != last)
        seconds, response = timed(lambda: program.http.request("GET", program.url + path))
        assert response.status == 200
        return seconds

    return statistics.median(after_a_poll() for _ in range(3))


def _post(program, path, **fields):
    assert program.http.request("POST", program.url + path, fields=fields).status == 200


def _on_redis(folder, size, count):
    with redis_at(folder) as (server, client):
        Fleet(client, size)
        strand(client, count, note="x" * 170)
        client.rpush(
            "jobs",
            *(json.dumps({"id": n, "retry": n % 3, "note": "x" * 170}) for n in range(count)),
        )
        write_a_week(folder, 2 * size)
        times = {"`queuedeck check`": median_seconds(lambda: queuedeck("check", server.url), 3)}
        started = time.perf_counter()
        with serving(folder, server.url, 2 * size + 2) as program:
            times["Start until every queue is listed"] = time.perf_counter() - started
            stream, jobs = program.queue("orders"), program.queue("jobs")
            pages = {"Overview": "/", "Queue page": f"/q/{stream['id']}", "Activity": "/activity"}
            pages |= {
                "`/api/v1/queues`": "/api/v1/queues",
                "`/metrics`": "/metrics",
                "Incident report": "/api/v1/report",
            }
            pages["7-day chart"] = (
                f"/api/v1/queues/{program.queue('s:1')['id']}/history?seconds=604800"
            )
            times |= {name: _uncached(program, path) for name, path in pages.items()}
            times["Pending table"] = median_seconds(
                lambda: _post(program, f"/q/{stream['id']}/messages", view="pending:billing")
            )
            times["Search pending entries"] = median_seconds(
                lambda: program.browse(stream, state="pending", where={"n": 77}), 3
            )
            times["Search a list by field"] = median_seconds(
                lambda: program.browse(jobs, where={"id": 777}), 3
            )
            times["Export a list, masked"] = median_seconds(
                lambda: program.ok("POST", f"/queues/{jobs['id']}/export"), 1
            )
            times["Plan a requeue of pending entries"], plan = timed(
                lambda: program.plan("requeue", stream)
            )
            times["Run it"], _ = timed(lambda: finish(program, plan))
            times["Discard a list, plan and job"], job = timed(
                lambda: finish(program, program.plan("discard", jobs))
            )
            times["Restore it"], _ = timed(
                lambda: finish(program, program.plan("restore", job=job["id"]))
            )
            to = {"to": address("again"), "push": "right", "where": {"retry": 1}}
            times["Requeue a third of it by field"], _ = timed(
                lambda: finish(program, program.plan("requeue", jobs, **to))
            )
            assert client.llen("again") + client.llen("jobs") == count
            with repeating((0, lambda: program.browse(stream, match="x-x"))):
                times["Panel p99 during a search that decodes all"] = p99(
                    panel_times(program, 40, 10)
                )
    return times


def _on_rabbitmq(folder, size, count):
    with RabbitServer(folder / "rabbit") as server, Vhost(server) as vhost:
        vhost.declare("dead")
        for number in range(size):
            vhost.declare(
                f"q{number}",
                {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"},
                durable=False,
            )
            vhost.channel.queue_bind(f"q{number}", "amq.topic", f"key.{number}")
        fill_with_dead_letters(vhost, "dead", count)
        with serving(folder / "amqp", vhost.url, size + 1) as program:
            dead, where = program.queue("dead", ready=count, role="dead-letter"), THIRTY
            polls = [program.polls(1) or program.broker()["poll_ms"] / 1000 for _ in range(9)]
            return {
                "RabbitMQ poll, mean": statistics.mean(polls),
                "Routes": _uncached(program, "/routes"),
                "Look at dead letters": median_seconds(
                    lambda: _post(program, f"/q/{dead['id']}/messages", view="")
                ),
                "Find 30 of them": median_seconds(lambda: program.browse(dead, where=where), 3),
                "Requeue those, plan and job": timed(
                    lambda: finish(program, program.plan("requeue", dead, to="origin", where=where))
                )[0],
            }
