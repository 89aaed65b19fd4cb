"""Graphs from PyTorch Geometric."""
