"""Many graphs, each of which is a row to predict."""
