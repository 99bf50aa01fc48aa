"""Random seeds that can be recorded."""

import secrets

from tsneural.errors import whole_number


def resolve_seed(random_seed: int | None) -> int:
    """Return the seed given, or draw one that the caller can record."""
    if random_seed is None:
        return 1 + secrets.randbelow(2**31 - 1)
    return whole_number("random_seed", random_seed, minimum=0)
