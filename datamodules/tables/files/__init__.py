"""From files and data frames to tables."""
