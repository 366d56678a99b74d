"""Whether broken and fixed samples differ by more than luck."""

import math


def mcnemar(broken: int, fixed: int) -> float:
    """The exact two-sided p-value: twice the chance of so few heads in `broken + fixed` fair tosses."""
    total, fewer = broken + fixed, min(broken, fixed)
    ways = math.lgamma(total + 1) - math.lgamma(fewer + 1) - math.lgamma(total - fewer + 1)
    term, tail = math.exp(ways - total * math.log(2)), 0.0
    for heads in range(fewer, -1, -1):
        tail += term
        term *= heads / (total - heads + 1)
        if term <= tail * 1e-17:
            break
    return min(1.0, 2 * tail)
