"""Knowledge graphs from tables of triples."""
