"""Layers and encoders, free of Lightning."""

from zoo.nn.encoder import Encoder
from zoo.nn.layer import Layer, Linear, propagate_linear

__all__ = ["Encoder", "Layer", "Linear", "propagate_linear"]
