"""Numbers that can only be dates: Unix times, and such as 20241231."""

import numpy as np
import pandas as pd

# Unix times from 1973 to 2100, and how many of each unit make a second.
_UNIX_SECONDS = (1e8, 4.11e9)
_UNIX_UNITS = {
    "Unix seconds": 1.0,
    "Unix milliseconds": 1e3,
    "Unix microseconds": 1e6,
    "Unix nanoseconds": 1e9,
}
DIGITS = "dates written as 20241231"


def calendar_of(numbers: np.ndarray | None) -> str:
    """How the numbers spell dates, if they do."""
    if numbers is None or len(known := numbers[~np.isnan(numbers)]) == 0:
        return ""
    least, greatest = known.min(), known.max()
    for name, factor in _UNIX_UNITS.items():
        if _UNIX_SECONDS[0] <= least / factor <= greatest / factor <= _UNIX_SECONDS[1]:
            return name
    digits = 1900_00_00 < least <= greatest < 2101_00_00
    return DIGITS if digits and not np.isnan(days_of(known, DIGITS)).any() else ""


def days_of(numbers: np.ndarray, calendar: str) -> np.ndarray:
    if calendar != DIGITS:
        return numbers / _UNIX_UNITS[calendar] / 86400
    codes, distinct = pd.factorize(numbers, use_na_sentinel=False)
    dates = pd.to_datetime([f"{each:.10g}" for each in distinct], format="%Y%m%d", errors="coerce")
    return ((dates - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy(np.float64)[codes]
