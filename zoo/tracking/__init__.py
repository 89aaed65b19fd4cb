"""Weights & Biases, diagnostics and reports. A run without W&B imports none of them."""
