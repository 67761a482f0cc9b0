import subprocess
import sys
from pathlib import Path

from tests.support.streams import strand


def test_schemathesis_finds_no_server_error(client, deck, tmp_path):
    strand(client, 3)
    client.rpush("jobs", "a")
    stream, jobs = deck.queue("orders")["id"], deck.queue("jobs")["id"]
    (tmp_path / "schemathesis.toml").write_text(
        f'[dictionaries.queues]\nvalues = ["{stream}", "{jobs}"]\n'
        '[parameters]\n"queue_id" = { dictionary = "queues", probability = 0.9 }\n'
        '"body.queue" = { dictionary = "queues", probability = 0.9 }\n'
    )
    options = "--checks not_a_server_error,response_schema_conformance"
    options += " --seed 1 --max-examples 25 --phases fuzzing"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{deck.serve()}/api/v1/openapi.json",
    ]
    result = subprocess.run(
        [*command, *options.split()], capture_output=True, text=True, cwd=tmp_path
    )
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr
