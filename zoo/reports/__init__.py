"""Pages and dashboards that present finished runs."""
