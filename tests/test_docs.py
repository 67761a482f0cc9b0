import re
from pathlib import Path
from typing import get_args

import pytest

from dashboard.actions import ACTIONS
from dashboard.config import load_settings
from dashboard.model.jobs import RiskCode
from dashboard.model.settings import Section
from dashboard.triage.rules import RULES
from dashboard.web.api.routing import ENDPOINTS
from dashboard.web.metrics import METRICS

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / "docs" / name).read_text()


@pytest.mark.parametrize("section", Section.__subclasses__())
def test_every_setting_is_documented(section):
    named = set(re.findall(r"`\[*(\w+)", page("settings.md")))
    assert set(section.__struct_fields__) - named == set()


def test_the_example_settings_load(tmp_path):
    (tmp_path / "q.toml").write_text(re.search(r"```toml\n(.*?)```", page("settings.md"), re.S)[1])
    env = {"REDIS_PASSWORD": "pw", "SCRAPE_TOKEN": "0123456789abcdef"}
    assert load_settings((), tmp_path / "q.toml", {}, env).queues[0].mask == ("Mobile",)


@pytest.mark.parametrize("code", sorted({rule.code for rule in RULES}))
def test_every_finding_is_explained_where_it_links_to(open_deck, code):
    section = (
        open_deck().http.get("/findings").text.partition(f'<h2 id="{code}">')[2].partition("<h2")[0]
    )
    assert "How it is decided" in section
    assert "What to do" in section


def test_every_endpoint_action_risk_and_metric_is_documented():
    paths = [re.sub(r"<\w+>", "{id}", each.path) for each in ENDPOINTS]
    actions = [f"`{name}`" for name in ACTIONS]
    assert [each for each in (*paths, *actions) if each not in page("api.md")] == []
    assert [each for each in get_args(RiskCode) if f"`{each}`" not in page("actions.md")] == []
    assert [each for each in METRICS if f"`queuedeck_{each}`" not in page("deployment.md")] == []


@pytest.mark.parametrize(
    "file", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda f: f.name
)
def test_links_lead_somewhere(file):
    targets = re.findall(r"\]\((?!http)([^)#]+)", file.read_text())
    assert [each for each in targets if not (file.parent / each).exists()] == []
