"""What the bench can measure. Each module has `run(options)`, which writes its own page."""
