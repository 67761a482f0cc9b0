"""What the person on call does through Queuedeck's API."""


def queue_id(scene, name=None):
    queues = scene.deck.listing()["queues"]
    return next(each["id"] for each in queues if each["name"] == (name or scene.name))


def remedy(scene):
    """The request that the open incident offers, if any."""
    subject = scene.record.problem.subject
    for incident in scene.deck.incidents:
        if incident["subject"] == subject and not incident["ending"] and incident["remedy"]:
            return incident["remedy"]["request"]
    return None


def run(scene, request):
    """Plans it, accepts every risk, and waits for the job."""
    scene.note(f"runs {request['action']}")
    deck = scene.deck
    job = deck.start(deck.ok("POST", "/plans", request))
    yield from scene.until(lambda: deck.job(job)["state"] != "running")
    job = deck.job(job)
    scene.note(f"the job is {job['state']}, with {job['done']} done")
    assert job["state"] == "done", job
    return job


def dismiss(scene):
    """Whatever can be dismissed on the problem's subject."""
    problem = scene.record.problem
    for finding in scene.deck.ok("GET", "/findings"):
        if finding["subject"] == problem.subject and finding["dismissible"]:
            scene.note(f"dismisses {finding['code']}")
            problem.was_dismissed = True
            scene.deck.call("POST", f"/findings/{finding['id']}/dismiss", {})
