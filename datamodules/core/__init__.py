"""What every shape of data shares: the graph, the spec, splits and scaling. Free of Lightning."""
