"""Which columns and neighbours drive predictions, found by hiding them from any model."""
