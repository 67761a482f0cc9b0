"""What a job says of itself, held against what really happened."""

import re

_SERVER_CHANGED = re.compile("server changed|failover|restarted", re.IGNORECASE)
_MAY_COME_BACK = "may also bring back some that were already done"
_MOST_REPEATS = re.compile(r"up to ([\d,]+) may be in both places")


def handled(job):
    return job["done"] + job["skipped"] + job["lost"] + job["failed"]


def about_counts(job, really_done, brought_back):
    """`brought_back`: how many a killed RabbitMQ made ready again by itself."""
    done, detail = job["done"], job["detail"]
    if job["state"] == "done" and handled(job) != job["total"]:
        yield f"It is done, but accounts for {handled(job)} of {job['total']}."
    if job["state"] == "done" and done < really_done:
        yield f"It is done, with {done}, but {really_done} really are."
    if done > really_done + (brought_back if _MAY_COME_BACK in detail else 0):
        yield f"It counts {done} as done, but only {really_done} are."
    if job["lost"]:
        yield f"It says that {job['lost']} were lost before it began."
    if sum(job["skipped_because"].values()) != job["skipped"]:
        yield "Its reasons for skipping do not add up."


def about_fault(job, fault, landed):
    says_changed = _SERVER_CHANGED.search(job["detail"])
    if landed and fault.changes_server and not says_changed:
        yield "It does not say that the server changed."
    if says_changed and not (fault.changes_server or fault.kills_broker):
        yield "It says that the server changed, which it did not."
    if fault.breaks_connection and job["state"] == "failed":
        yield "It reads as refused, though it was cut off."


def about_repeats(job, repeats, brought_back):
    said = _MOST_REPEATS.search(job["detail"])
    if said and repeats > max(int(said[1].replace(",", "")), brought_back):
        yield f"It says that {said[0]}, but {repeats} are."


def about_follow_up(job, really_finished):
    if news := job["follow_up"]:
        finished = job["done"] if news["state"] == "worked" else news["finished"]
        if finished > really_finished:
            yield f"It says that consumers finished {finished}, and not {really_finished}."
