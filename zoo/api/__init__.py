"""The commands as functions. The command line calls the same code."""
