"""The best k features."""
