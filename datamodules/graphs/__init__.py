"""A graph and what is derived from it, free of Lightning."""
