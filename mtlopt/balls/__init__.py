"""Enclosing balls."""
