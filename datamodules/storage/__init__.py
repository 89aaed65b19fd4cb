"""Downloads, the cache and memory-mapped graphs."""
