"""From a table's columns to numbers."""
