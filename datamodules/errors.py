"""The error for a user's mistake, and the checks that raise it. Standard library only."""

import difflib
from collections.abc import Iterable, Mapping


class UsageError(ValueError):
    """A mistake that the user can fix. The CLI prints it without a traceback and exits with 2."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or else lists them."""
    by_lower = {option.lower(): option for option in known}
    # Among short names, difflib takes swapped letters (GNC) for another name (GIN).
    swapped = [option for option in by_lower if sorted(option) == sorted(name.lower())]
    if close := swapped or difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f"Did you mean {by_lower[close[0]]}?"
    options = list(by_lower.values())
    return f"Choose from {', '.join(options[:20])}{', ...' if len(options) > 20 else ''}."


def check_choice(flag: str, value: str, known: Iterable[str]) -> str:
    """The known spelling of `value`, ignoring letter case."""
    options = list(known)
    for option in options:
        if option.lower() == str(value).lower():
            return option
    raise UsageError(f"{flag} cannot be {value!r}. {did_you_mean(str(value), options)}")


def check_version(stored: Mapping, origin: object, newest: int) -> None:
    """Every stored format is read in all its versions so far, and refused in a later one."""
    version = stored.get("format_version", newest)
    if version not in range(newest + 1):
        raise UsageError(
            f"{origin} has format version {version!r}, and this zoo reads up to version {newest}. "
            "Upgrade gnn-zoo, if it is from a newer release."
        )


def check_range(
    flag: str,
    value: float | None,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
) -> None:
    """Refuse a value outside the given bounds, or not finite. `None` means unset and passes."""
    if value is None:
        return
    bounds = {
        f"at least {at_least}": None if at_least is None else value >= at_least,
        f"above {above}": None if above is None else value > above,
        f"at most {at_most}": None if at_most is None else value <= at_most,
        f"below {below}": None if below is None else value < below,
    }
    if False in bounds.values() or abs(value) == float("inf"):
        wanted = " and ".join(text for text, holds in bounds.items() if holds is not None)
        raise UsageError(f"{flag} must be {wanted}, not {value}.")
