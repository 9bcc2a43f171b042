"""The family's algorithms."""
