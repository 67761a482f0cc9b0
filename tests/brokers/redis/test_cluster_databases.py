from tests.support.deck import address, counts
from tests.support.deployments import Cluster, Servers
from tests.support.waiting import wait_for


def test_a_clusters_database_0_never_stands_in_for_another(tmp_path, open_deck):
    with Servers(tmp_path) as servers:
        numbered = bool(servers.start().client.config_get("cluster-databases"))
        cluster = Cluster(servers, *(("--cluster-databases", 4) if numbered else ()))
        owner = cluster.owner("jobs")
        owner.client.rpush("jobs", "zero")
        if numbered:
            servers.connect(owner.port, 1).rpush("jobs", "one", "two")
        deck = open_deck(f"{cluster.url}/1", cluster.url)
        deck.queue("jobs", broker="other1", scope="0", length=1)
        elsewhere = address("jobs", scope="1") | {"broker": "other1"}
        if numbered:
            queue = deck.queue("jobs", broker="main", scope="1", length=2)
            assert [each["text"] for each in deck.browse(queue)] == ["one", "two"]
            assert counts(deck.do("discard", queue)) == {"done": 2}
            deck.do("publish", elsewhere, body="three", push="right")
            assert servers.connect(owner.port, 1).lrange("jobs", 0, -1) == [b"three"]
        else:
            assert "SELECT is not allowed in cluster" in wait_for(lambda: deck.broker()["error"])
            for target in (address("jobs", scope="1"), elsewhere):
                assert "SELECT is not" in deck.refused("publish", target, body="x")["detail"]
        assert owner.client.lrange("jobs", 0, -1) == [b"zero"]
