from dashboard.messages.likeness import likeness


def test_a_job_is_recognised_after_a_worker_counted_its_retries():
    assert likeness(b'{"id":1,"retry":0}') == likeness(b'{"retry": 3, "id": 1, "error": "x"}')
    assert likeness(b'{"id":1,"retry":0}') != likeness(b'{"id":2,"retry":0}')
