"""How the link and ranking tasks score two nodes from their vectors."""

from zoo.decoders.base import Decoder

__all__ = ["Decoder"]
