"""The zoo's own files: atomic writes, checkpoints and their versions."""
