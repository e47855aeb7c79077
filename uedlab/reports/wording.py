"""Numbers and measures, as the commands' sentences give them."""

import numpy as np

# By the names that `--metric` takes.
MEASURES = {"solved_rate": "solve rate", "return": "return"}


def number(value: float, digits: int = 4, signed: bool = False) -> str:
    """So many significant digits, but all of the whole part, and never an exponent."""
    whole_digits = len(f"{abs(value):.0f}")
    precision = max(digits, whole_digits)
    return np.format_float_positional(
        value + 0.0, precision, fractional=False, trim="-", sign=signed
    )


def percent(share: float) -> str:
    """Three significant digits, or more if those would round a smaller share up to 100%."""
    digits = 3
    while share < 1 and number(100 * share, digits) == "100":
        digits += 1
    return f"{number(100 * share, digits)}%"


def counted(count: int, noun: str) -> str:
    """Such as `1 level` and `2,000 levels`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
