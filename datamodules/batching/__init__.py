"""Full graphs, sampled neighbourhoods and node pairs, as one batch type."""
