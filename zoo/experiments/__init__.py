"""Many runs at once: benchmarks and hyperparameter searches."""
