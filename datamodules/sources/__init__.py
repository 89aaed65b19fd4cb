"""The data modules that read a user's own data."""
