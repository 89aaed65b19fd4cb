"""`zoo auto`: baselines and GNNs race on validation, and the best are blended."""
