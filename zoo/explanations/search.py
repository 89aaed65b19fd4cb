"""Finds the items that matter most, when there are too many to try each."""

from collections.abc import Callable

import numpy as np

_PARTS = 4


def search(items: np.ndarray, effect: Callable[[np.ndarray], float], tries: int) -> None:
    """Call `effect` about `tries` times: on each item, or else on groups and their best parts.

    Items that are likely to matter should come first, since the first groups are the smallest.
    """
    if len(items) <= tries:
        for item in items:
            effect(item[None])
        return
    count = max(_PARTS, tries // 2)
    # Sizes grow evenly from one item, so that half of the tries cover all items.
    ends = np.arange(1, count)
    ends = ends + (len(items) - count) * ends**2 // count**2
    groups, waiting = np.split(items, ends), []
    while True:
        tries -= len(groups)
        # Many weak items can outweigh a strong one, but by about the root of their number.
        found = [(effect(group) / len(group) ** 0.5, group) for group in groups]
        best = max(found, key=lambda pair: pair[0])
        waiting += [pair for pair in found if len(pair[1]) > 1 and pair is not best]
        # A search that has begun goes on to single items, for only those can be named.
        if len(best[1]) == 1:
            if tries <= 0 or not waiting:
                return
            best = waiting.pop(max(range(len(waiting)), key=lambda place: waiting[place][0]))
        groups = np.array_split(best[1], min(_PARTS, len(best[1])))
