"""What each part of the source may know of the others, beyond what import-linter can check."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def files_with(pattern):
    sources = (*ROOT.glob("dashboard/**/*.py"), *ROOT.glob("templates/**/*.html"))
    return {str(p.relative_to(ROOT)) for p in sources if re.search(pattern, p.read_text())}


def test_only_its_adapter_and_its_decoder_name_a_framework():
    homes = ("dashboard/brokers/frameworks/", "dashboard/messages/decoders/", "dashboard/demo/")
    naming = files_with(r"(?i)celery|kombu|\brq\b|sidekiq|bullmq|dramatiq|laravel|asynq")
    assert naming
    assert {each for each in naming if not each.startswith(homes)} == set()


def test_only_brokers_test_the_kind_of_a_broker_or_queue():
    kinds = "redis|rabbitmq|stream|list|schedule|channel"
    testing = files_with(rf"""kind (==|!=|in|not in) \(?["']({kinds})["']""")
    assert testing
    assert {each for each in testing if not each.startswith("dashboard/brokers/")} == set()
