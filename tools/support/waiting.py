"""Polls for a condition that another thread or process makes true."""

import time


def wait_until(condition, description="the condition", timeout_s=60):
    """The first true result of `condition`."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"waited {timeout_s} s for {description}")
        time.sleep(0.02)
    return result
