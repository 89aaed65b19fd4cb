"""How the link and ranking tasks score two nodes, and completion a triple, from vectors."""

from zoo.decoders.base import Decoder
from zoo.decoders.triples import TripleDecoder

__all__ = ["Decoder", "TripleDecoder"]
