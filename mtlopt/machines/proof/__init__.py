"""The steps of the check's proof."""
