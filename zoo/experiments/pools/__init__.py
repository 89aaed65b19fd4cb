"""Where an experiment's runs are trained: here, in other processes, or on a cluster."""
