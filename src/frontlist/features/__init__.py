"""Turning feature columns into sparse matrices."""
