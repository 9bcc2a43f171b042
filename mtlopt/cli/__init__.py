"""The `mtlopt` command."""

from mtlopt.cli.app import main

__all__ = ["main"]
