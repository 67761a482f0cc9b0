"""The comparison of OpenAPI documents notices what would break a client, and nothing else."""

import copy
import json

import pytest

from tests.released.recording import OPENAPI
from tests.released.schemas import api_breaks

NULLABLE = {"anyOf": [{"type": "integer"}, {"type": "null"}]}


def changed(change):
    document = copy.deepcopy(OPENAPI)
    change(document["components"]["schemas"], document["paths"])
    return api_breaks(OPENAPI, document)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda _, paths: paths.pop("/api/v1/routes"), "GET /api/v1/routes: gone"),
        (lambda _, paths: paths["/api/v1/report"]["get"]["parameters"].clear(), "seconds: gone"),
        (lambda s, _: s["GroupView"]["properties"].pop("lag"), "groups[].lag: gone"),
        (lambda s, _: s["Job"]["properties"].update(done=NULLABLE), "done: may now be null"),
        (lambda s, _: s["Job"]["properties"]["state"]["enum"].remove("failed"), "be failed"),
        (lambda s, _: s["Discard"]["properties"].pop("permanent"), "permanent: gone"),
        (lambda s, _: s["Requeue"]["required"].append("to"), "to: is now required"),
        (lambda s, _: s["Claim"]["properties"]["action"].update(enum=["take"]), "be claim"),
        (lambda s, _: s["MoveGroup"]["properties"]["position"].update(enum=["$"]), "be string"),
        (lambda s, _: s["Browse"]["properties"]["limit"].update(maximum=9), "maximum is now 9"),
        (lambda s, _: s["Export"]["properties"]["unmasked"].update(default=True), "default"),
        (lambda s, _: s["Silencing"]["properties"]["seconds"].update(type="integer"), "be number"),
    ],
)
def test_a_breaking_change_is_named(change, complaint):
    assert complaint in "\n".join(changed(change))


def test_additions_narrower_answers_and_renamed_components_break_nothing():
    def add(schemas, _):
        schemas["Job"]["properties"]["state"]["enum"].append("paused")
        schemas["Job"]["properties"]["action"] = {"enum": ["claim", "discard"]}
        schemas["Job"]["properties"]["extra"] = schemas["Claim"]["properties"]["extra"] = NULLABLE

    assert changed(add) == []
    renamed = json.dumps(OPENAPI).replace('Shown"', 'Displayed"')
    assert api_breaks(OPENAPI, json.loads(renamed)) == []
