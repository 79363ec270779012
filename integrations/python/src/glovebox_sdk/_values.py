"""Python's values as fields of messages."""

import math
import secrets


def duration(seconds: float | None) -> dict[str, int] | None:
    if seconds is None:
        return None
    if not 0 < seconds < math.inf:
        raise ValueError(f"{seconds} is not a number of seconds above zero")
    whole, nanos = divmod(math.ceil(seconds * 1e9), 10**9)
    return {"seconds": whole, "nanos": nanos}


def new_id() -> str:
    return f"py-{secrets.token_hex(12)}"
