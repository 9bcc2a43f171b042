"""What every family shares: evidence, methods, the driver, problems and solutions."""
