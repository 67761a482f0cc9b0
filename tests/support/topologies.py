"""RabbitMQ topologies of the shapes that are hard to draw, declared in a test's virtual host."""

import random

TEAMS = [
    "billing",
    "shipping",
    "email",
    "sms",
    "push",
    "search",
    "audit",
    "fraud",
    "ledger",
    "loyalty",
    "pricing",
    "refunds",
    "reviews",
    "stock",
    "tax",
    "invoices",
    "catalog",
    "returns",
    "exports",
    "payouts",
]
LONG_NAMES = [
    *(f"com.acme.notifications.{each}" for each in ("email", "email.bulk", "sms", "push")),
    *(f"com.acme.platform.{each}.customer-notifications.delivery.v2" for each in ("eu", "us")),
    "订单服务.支付成功.通知队列.华东一区",
    "订单服务.支付成功.通知队列.华东二区",
    "W" * 90 + "1",
    "W" * 90 + "2",
    "<b>bold</b> & co",
]


class Builder:
    def __init__(self, vhost):
        self.channel = vhost.channel

    def exchange(self, name, kind="topic", alternate=None, source=None, key=""):
        arguments = {"alternate-exchange": alternate} if alternate else None
        self.channel.exchange_declare(name, kind, arguments=arguments)
        if source:
            self.channel.exchange_bind(name, source, key)

    def queue(self, name, source=None, *keys, dead=None, dead_key=None, ttl=None):
        given = {
            "x-dead-letter-exchange": dead,
            "x-dead-letter-routing-key": dead_key,
            "x-message-ttl": ttl,
        }
        arguments = {name: value for name, value in given.items() if value is not None}
        self.channel.queue_declare(name, durable=True, arguments=arguments)
        for key in keys or ([""] if source else []):
            self.channel.queue_bind(name, source, key)

    def long_names(self):
        self.exchange("com.acme.notifications")
        for index, name in enumerate(LONG_NAMES):
            self.queue(name, "com.acme.notifications", f"notify.{index}.#")

    def shared_retry(self):
        self.exchange("work", "direct")
        self.exchange("work.retry", "fanout")
        self.queue("work.wait.30s", "work.retry", dead="work", ttl=30_000)
        for team in TEAMS:
            self.queue(f"com.acme.{team}.tasks", "work", team, dead="work.retry")

    def shared_retry_by_name(self):
        """The delay queue hands messages back through the default exchange."""
        self.exchange("jobs.retry", "fanout")
        self.queue("jobs.wait", "jobs.retry", dead="", ttl=10_000)
        for team in TEAMS:
            self.queue(f"jobs.{team}", dead="jobs.retry")

    def own_retries(self, count=4):
        self.exchange("orders")
        for index in range(count):
            name = f"orders.{TEAMS[index % 20]}{index // 20 or ''}"
            self.queue(name, "orders", f"order.{index}.*", dead="", dead_key=f"{name}.retry")
            self.queue(f"{name}.retry", dead="", dead_key=name, ttl=5000)

    def exchange_to_exchange(self):
        self.exchange("ingress.unrouted", "fanout")
        self.exchange("ingress", alternate="ingress.unrouted")
        self.queue("unrouted.messages", "ingress.unrouted")
        self.exchange("shop.dlx", "direct")
        for region in ("eu", "us"):
            self.exchange(f"shop.{region}", source="ingress", key=f"{region}.#")
            for what in ("orders", "payments"):
                name = f"shop.{region}.{what}"
                self.queue(name, f"shop.{region}", f"*.{what}", dead="shop.dlx", dead_key=what)
        for what in ("orders", "payments"):
            self.queue(f"shop.{what}.dead", "shop.dlx", what)
        self.queue("ingress.archive", "ingress", "#", dead="gone")

    def dead_letters_by_the_same_exchange(self):
        """A cycle of arrows that no message goes round."""
        self.exchange("mail", "direct")
        self.queue("mail.send", "mail", "send", dead="mail", dead_key="dead")
        self.queue("mail.dead", "mail", "dead")

    def long_chain(self):
        """Wider than any page, with a dead end at its far end."""
        self.exchange("step.0", "fanout")
        for index in range(6):
            self.exchange(f"step.{index + 1}", "fanout")
            self.queue(f"step.{index}.wait", f"step.{index}", dead=f"step.{index + 1}", ttl=1000)

    def many_queues(self, count=300):
        self.exchange("tenants")
        for index in range(count):
            self.queue(f"tenant.{index:03}.events", "tenants", f"tenant.{index:03}.#")

    def many_keys(self, count=200):
        self.exchange("sensors")
        self.queue("sensors.store", "sensors", *(f"site.{n:03}.reading" for n in range(count)))

    def many_topologies(self, count=100):
        for index in range(count):
            self.exchange(f"zone-{index:02}", "direct")
            self.queue(f"zone-{index:02}.inbox", f"zone-{index:02}", "new")

    def tangle(self, queues=60):
        pick = random.Random(1)
        for team in TEAMS[:8]:
            self.exchange(f"domain.{team}")
        for index in range(queues):
            for team in pick.sample(TEAMS[:8], pick.randint(1, 3)):
                self.queue(f"service-{index:02}", f"domain.{team}", f"{team}.changed")
