"""Nothing is imported here, so naming one plug-in does not load the others."""
