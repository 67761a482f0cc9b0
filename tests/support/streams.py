def add(client, count, key="orders", **fields):
    with client.pipeline(transaction=False) as batch:
        for number in range(count):
            batch.xadd(key, {"n": number, **fields})
        return [each.decode() for each in batch.execute()]


def read(client, count, consumer="worker", key="orders", group="billing"):
    reply = client.xreadgroup(group, consumer, {key: ">"}, count=count)
    return [entry_id.decode() for entry_id, _ in reply[0][1]] if reply else []


def strand(
    client, count, consumer="dead", key="orders", group="billing", idle_ms=3_600_000, **fields
):
    """Entries that `consumer` read long ago and never acknowledged. A peer stands by."""
    if not client.exists(key):
        client.xgroup_create(key, group, "0", mkstream=True)
    client.xgroup_createconsumer(key, group, "peer")
    add(client, count, key, **fields)
    ids = read(client, count, consumer, key, group)
    for at in range(0, len(ids) if idle_ms else 0, 5000):
        client.xclaim(key, group, consumer, 0, ids[at : at + 5000], idle=idle_ms, justid=True)
    return ids


def owners(client, key="orders", group="billing"):
    held = client.xpending(key, group)["consumers"]
    return {each["name"].decode(): each["pending"] for each in held}
