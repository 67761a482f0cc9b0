import time


def wait_for(condition, timeout=45):
    """Return the first true value of `condition()`. A failed assertion in it means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        late = time.monotonic() > deadline
        try:
            value = condition()
            assert value, f"still {value!r} after {timeout} s"
            return value
        except AssertionError:
            if late:
                raise
        time.sleep(0.03)
