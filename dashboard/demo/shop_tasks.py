"""The shop's tasks, as its RQ workers run them. Their tracebacks appear in the pages."""

import random
import smtplib
import time
from typing import Any

from rq import get_current_job

BROKEN_RELEASE, CAPTURED = "checkout:release-is-broken", "checkout:captured"


def book_courier(order: int, address: dict[str, str]) -> str:
    return _ask_carrier(order, address["postcode"])


def send_receipt(order: int, email: str) -> None:
    if _meets_outage():
        raise smtplib.SMTPServerDisconnected("Connection unexpectedly closed")
    time.sleep(0.05)


def render_invoice(order: int) -> str:
    time.sleep(random.uniform(1, 2.5))
    return f"invoices/{order}.pdf"


def capture_payment(order: int, total: float, card_number: str) -> None:
    redis = _job().connection
    _in_cents(str(total) if redis.exists(BROKEN_RELEASE) else total)
    time.sleep(0.02)
    redis.sadd(CAPTURED, order)


def _in_cents(total: Any) -> int:
    return int(round(total, 2) * 100)


def _ask_carrier(order: int, postcode: str) -> str:
    if _meets_outage():
        raise TimeoutError(f"the carrier did not answer in 5 s for order {order}")
    time.sleep(0.05)
    return f"{postcode}/{order}"


def _meets_outage() -> bool:
    """True only at the first run of a task that is marked for it, so that a retry works."""
    job = _job()
    if is_marked := bool(job.meta.pop("outage", False)):
        job.save_meta()
    return is_marked


def _job() -> Any:
    return get_current_job()
