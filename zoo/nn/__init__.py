"""Layers and encoders, free of Lightning."""

from datamodules.batching.batch import Block, Needs, Subgraph
from zoo.nn.encoder import Encoder
from zoo.nn.layer import Layer, Linear

__all__ = ["Block", "Encoder", "Layer", "Linear", "Needs", "Subgraph"]
