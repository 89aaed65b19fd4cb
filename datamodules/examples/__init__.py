"""What a task scores in each step: labelled rows, similar pairs or held-out links."""
