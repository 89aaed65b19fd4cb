"""From flags, files and keywords to a run's configuration."""
