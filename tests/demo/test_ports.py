import itertools

from dashboard.demo import processes


def test_a_port_that_is_not_yet_bound_is_not_given_out_again(monkeypatch):
    ports = []
    for _ in range(2):
        monkeypatch.setattr(processes, "_port_numbers", itertools.count())
        ports.append(processes.free_port())
    assert ports[0] != ports[1]
