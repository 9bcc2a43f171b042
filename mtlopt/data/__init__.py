"""Tasks, and the ways to read, generate and transform them."""
