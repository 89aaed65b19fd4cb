"""The three shapes of data, as models, runs and reports meet them."""

from datamodules.core.spec import GraphSpec
from zoo.shapes.base import Shape
from zoo.shapes.collection import CollectionShape
from zoo.shapes.network import NetworkShape
from zoo.shapes.relational import RelationalShape

_SHAPES: dict[str, type[Shape]] = {
    "network": NetworkShape,
    "relational": RelationalShape,
    "collection": CollectionShape,
}


def shape_of(spec: GraphSpec) -> Shape:
    return _SHAPES[spec.shape](spec)
