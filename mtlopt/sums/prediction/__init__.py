"""From a solved sum to what predicts."""
