"""Linear algebra that only sums of terms need."""
