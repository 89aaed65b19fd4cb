"""Tells when some of a graph's files were replaced, and another is still that of training.

Each input is known by the hashes of its items, so the order of rows and the format do not count.
"""

from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from datamodules.core import pieces
from datamodules.core.summary import Sketch, Summary

#: The key among a graph's summaries. It holds the `ids` and each input's `sketch`, by flag.
INPUTS = "inputs"
_KEPT = 64


def mixed(hashes: np.ndarray) -> np.ndarray:
    """SplitMix64's last step, after which a sum of hashes is as good as a hash."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        hashes ^= hashes >> np.uint64(shift)
        hashes *= np.uint64(factor)
    return hashes


def sketch(hashes: np.ndarray) -> Sketch:
    """The sum tells equal inputs, and the least hashes how much two inputs have in common."""
    return sketch_in_pieces(hashes.__getitem__, len(hashes))


def sketch_in_pieces(hashes_of: Callable[[slice], np.ndarray], count: int) -> Sketch:
    def summed(rows: slice) -> tuple[int, np.ndarray]:
        hashes = hashes_of(rows) >> np.uint64(11)  # JSON keeps 53 bits.
        least = hashes[hashes <= 2**53 * 16 * _KEPT // max(count, 16 * _KEPT)]
        return int(hashes.sum()), np.unique(least)

    sums, least = zip(*pieces.in_order(summed, pieces.slices(count)), strict=True)
    return {"sum": sum(sums) % 2**53, "least": np.unique(np.concatenate(least))[:_KEPT].tolist()}


def left_behind(stored: Summary, found: Summary) -> Iterator[str]:
    before, now = cast(dict[str, Sketch], stored), cast(dict[str, Sketch], found)
    flags = [flag for flag in now if flag in before and flag not in ("ids", "linked")]
    kept = [flag for flag in flags if now[flag] == before[flag]]
    replaced = [flag for flag in flags if _in_common(now[flag], before[flag]) < 0.4]
    if "linked" in before.keys() & now.keys() and _in_common(now["linked"], before["linked"]) > 0.5:
        # The edges still join the rows that they did, whichever others have come or gone.
        kept = [flag for flag in kept if flag != "edges" or "tokens" in replaced]
    if kept and (replaced or now["ids"] != before["ids"]):
        new = " and ".join(f"--data.{flag}" for flag in replaced)
        change = f"{new} {'is' if len(replaced) == 1 else 'are'} new" if new else "the ids changed"
        for flag in kept:
            yield (
                f"--data.{flag} is the same as in training, though {change}. If this is another "
                f"graph, its own {flag} are missing and the old ones go to whichever nodes have "
                f"the same ids. Pass --data.{flag} too."
            )


def _in_common(one: Sketch, other: Sketch) -> float:
    first, second = set(one["least"]), set(other["least"])
    sample = sorted(first | second)[:_KEPT]
    return len(first.intersection(second, sample)) / len(sample) if sample else 1.0
