"""Tables that link to each other, where a row sees only earlier rows."""
