"""Parking, emptying, deleting, importing and repairing, each with its undo, and counts as CSV."""

import json

from benchmarks.measuring import redis_at, serving, small_and_large, timed
from benchmarks.messages import finish
from dashboard.demo.servers import RabbitServer
from tests.support.program import queuedeck
from tests.support.rabbit import Vhost
from tests.support.streams import owners, strand
from tests.support.waiting import wait_for


def changing(folder):
    return small_and_large(_on_redis(folder / "small", 1000), _on_redis(folder / "large", 100_000))


def changing_on_rabbitmq(folder):
    with RabbitServer(folder / "rabbit") as server:
        small = _on_rabbitmq(folder / "small", server, 10, 500)
        return small_and_large(small, _on_rabbitmq(folder / "large", server, 1000, 20_000))


class _Timer:
    def __init__(self, program):
        self.times, self._program = {}, program

    def job(self, name, action, queue=None, **fields):
        """Its plan and its run together."""
        program = self._program
        self.times[name], job = timed(
            lambda: finish(program, program.plan(action, queue, **fields))
        )
        return job

    def command(self, name, *arguments):
        env = {"QUEUEDECK_SERVER": self._program.url}
        self.times[name], done = timed(lambda: queuedeck(*arguments, env=env))
        assert done.returncode == 0, done.stderr


def _order(number):
    order = {"id": number, "customer": f"c{number % 5000}", "total": number / 7}
    return json.dumps({"order": order, "note": "x" * 120})


def _on_redis(folder, count):
    orders = list(map(_order, range(count)))
    with redis_at(folder) as (server, client):
        strand(client, count, note="x" * 170)
        client.rpush("jobs", *orders)
        client.zadd("later", {each: 2e9 + number for number, each in enumerate(orders)})
        (folder / "orders.jsonl").write_text("\n".join(orders))
        settings = folder / "queuedeck.toml"
        settings.write_text('[[queues]]\nmatch = "later"\nkind = "schedule"\n')
        with serving(folder, server.url, 3, ("--config", settings)) as program:
            timer, stream, jobs = _Timer(program), program.queue("orders"), program.queue("jobs")
            timer.times["Counts by a field, as CSV"], csv = timed(
                lambda: program.ok(
                    "POST", f"/queues/{jobs['id']}/groups/csv", {"by": ["order.customer"]}
                )
            )
            assert csv.count(b"\n") >= 1000

            timer.job("Park pending entries", "park", stream)
            assert (client.xlen("orders:dead"), owners(client)) == (count, {})
            parked = program.queue("orders:dead", length=count)
            timer.job("Requeue them to their origin", "requeue", parked, trial=False)
            assert client.xlen("orders:dead") == 0

            for name, queue, size in (
                ("a stream", stream, client.xlen),
                ("a schedule", program.queue("later"), client.zcard),
            ):
                before = size(queue["name"])
                job = timer.job(f"Delete {name}", "delete", queue)
                assert not client.exists(queue["name"])
                timer.job(f"Restore {name}", "restore", job=job["id"])
                assert size(queue["name"]) == before

            timer.command("`empty` a list", "empty", "jobs", "--yes")
            assert not client.exists("jobs")
            timer.times["Activity, with that in the trash"], page = timed(
                lambda: program.http.request("GET", f"{program.url}/activity").data
            )
            assert b"Restore" in page
            timer.command("`restore` it", "restore", "jobs", "--yes", "--wait", "0")
            assert client.lrange("jobs", 0, -1) == [each.encode() for each in orders]

            file = "--file", folder / "orders.jsonl", "--push", "right", "--wait", "0"
            timer.command("`publish` a file", "publish", "jobs", *file, "--yes")
            assert client.llen("jobs") == 2 * count
            return timer.times


def _on_rabbitmq(folder, server, size, count):
    with Vhost(server) as vhost:
        for number in range(size):
            vhost.declare(f"q{number}", {"x-dead-letter-exchange": "dlx"}, durable=False)
            vhost.channel.queue_bind(f"q{number}", "amq.topic", f"key.{number}")
        vhost.declare("jobs")
        vhost.publish("jobs", *(_order(n).encode() for n in range(count)))
        with serving(folder, vhost.url, size + 1) as program:
            timer, jobs = _Timer(program), program.queue("jobs", ready=count)
            wait_for(lambda: "repair-dead-end" in program.queue("q1")["can"])
            repair = "Repair a dead end", "repair-dead-end", program.queue("q1")
            timer.job(*repair, exchange_type="direct")
            assert vhost.depth("q1.parking-lot") == 0
            for action in ("empty", "delete"):
                job = timer.job(f"{action.capitalize()} a RabbitMQ queue", action, jobs)
                assert job["done"] == count
                timer.job(f"Restore after that {action}", "restore", job=job["id"])
                program.queue("jobs", ready=count)
            return timer.times
