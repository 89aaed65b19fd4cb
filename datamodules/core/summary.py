"""What one input held. Checkpoints store it, and no model learns from it."""

from typing_extensions import TypedDict


class Sketch(TypedDict):
    """The hashes of an input's items: their `sum`, and the `least` few."""

    sum: int
    least: list[int]


class Summary(TypedDict, total=False):
    #: The share of the values that are missing.
    missing: float

    #: Of numbers. `range` is the least, the percentiles 5, 50 and 95, and the greatest. `size` is
    #: the mean logarithm of those other than zero, and its standard error.
    count: int
    range: list[float]
    size: list[float]
    dates: bool
    #: Where the range is only estimated, what to tell the user in its place.
    moments: str

    #: Of categories, words or tokens: the shares unseen in training and met only once.
    unseen: float
    unique: float
    example: str
    #: Of tokens: how many nodes their file lists, and how many the graph has.
    entries: int
    nodes: int | Sketch

    #: Of a graph's files together: the sum of the ids' hashes, and a sketch of each, as of `nodes`.
    ids: int
    edges: Sketch
    tokens: Sketch
    #: As `nodes`, of only those that have an edge.
    linked: Sketch
