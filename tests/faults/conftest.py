from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor

import pytest

from dashboard.demo.servers import QUICK_STATISTICS, RabbitServer
from tests.faults.sites import Cluster


@pytest.fixture(scope="module")
def own_rabbit(tmp_path_factory):
    """Apart from the one that other tests share, since rounds kill it."""
    with RabbitServer(tmp_path_factory.mktemp("faults"), QUICK_STATISTICS) as server:
        yield server


@pytest.fixture(scope="module")
def new_cluster(tmp_path_factory):
    """A cluster spends seconds on its own timers before it is ready, so a few form in advance."""
    with ThreadPoolExecutor(3) as pool:

        def form():
            return pool.submit(Cluster, tmp_path_factory.mktemp("cluster"))

        def take(_):
            forming.append(form())
            return forming.popleft().result()

        forming = deque(form() for _ in range(3))
        yield take
        for each in forming:
            if not each.cancel():
                each.result().close()


def pytest_terminal_summary(terminalreporter):
    played = [
        outcome
        for result in ("passed", "failed")
        for report in terminalreporter.stats.get(result, [])
        for name, outcome in report.user_properties
        if name == "round"
    ]
    if not played:
        return
    terminalreporter.section("faults")
    write, landed = terminalreporter.write_line, sum(each["landed"] for each in played)
    write(f"Rounds: {landed:,}, and {len(played) - landed:,} in which the fault came too late")
    write(f"Messages: {sum(each['messages'] for each in played):,}")
    write(f"Lost: {sum(each['lost'] for each in played):,}")
    write(f"False statements: {sum(len(each['false_statements']) for each in played):,}")
    rows = defaultdict(list)
    for each in played:
        rows[each["mode"], each["fault"]].append(each)
    write(f"\n{'Mode':26}{'Fault':32}{'Rounds':>7}{'Lost':>7}{'Most repeats':>14}")
    for (mode, fault), row in sorted(rows.items()):
        rounds, lost = (sum(each[name] for each in row) for name in ("landed", "lost"))
        write(f"{mode:26}{fault:32}{rounds:7,}{lost:7,}{max(e['repeats'] for e in row):14,}")
