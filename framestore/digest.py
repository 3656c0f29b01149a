"""Short names for bytes and values."""

import json

import xxhash


def digest(value: object) -> str:
    """24 hexadecimal digits that stand for bytes, or for anything that JSON can hold."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return xxhash.xxh3_128_hexdigest(data)[:24]
