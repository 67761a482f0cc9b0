import json
import re

from dashboard.demo.scenario import DrawnMessage, Lane, Scenario, Worker, label_of


def _retries(job: str) -> int:
    found = re.search(r'"retry": ?(\d{1,3})', job)
    return int(found[1]) if found else 0


class RetryList(Scenario):
    title = "Blocking list with retries"
    position = 3
    description = (
        "A job that fails goes back with its retry counter raised, and the third failure is parked "
        "for a person. Open uploadOss:failed and requeue with retry=0 to give them another go."
    )
    commands = (
        'RPUSH uploadOss {"id": 17, "retry": 0}',
        "BLPOP uploadOss 1",
        "RPUSH uploadOss:failed …",
    )
    lanes = (Lane("uploadOss"), Lane("uploadOss:failed", is_consumed=False))
    defaults = {"work": 0.5, "failure": 30}

    def send(self, number: int) -> None:
        job = {"id": number, "file": f"photos/{number}.jpg", "retry": 0}
        self.redis.rpush("uploadOss", json.dumps(job))

    def consume(self, worker: Worker) -> None:
        while worker.is_working():
            popped = self.redis.blpop("uploadOss", 0.5)
            if popped and not worker.work(job := popped[1], "lost"):
                retry = _retries(job) + 1
                job, counted = re.subn(r'"retry": ?\d+', f'"retry": {retry}', job)
                parked = retry >= 3 or not counted
                self.redis.rpush("uploadOss:failed" if parked else "uploadOss", job)
                self.redis.ltrim("uploadOss:failed", -100, -1)
                what = "parked for a person" if parked else "pushed back"
                self.note(worker.name, label_of(job), f"failed, retry={retry}: {what}")

    def draw(self, body: str) -> DrawnMessage:
        return DrawnMessage(label_of(body), f"retry {n}" if (n := _retries(body)) else "")
