"""What `GraphModule` inherits, a job to a class: its settings, its building and its steps."""
