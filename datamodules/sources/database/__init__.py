"""Several tables with links and times."""
