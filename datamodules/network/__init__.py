"""One graph, whose nodes are the rows to predict."""
