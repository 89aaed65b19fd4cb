"""One training run: its configuration, its folder and its checkpoints."""
