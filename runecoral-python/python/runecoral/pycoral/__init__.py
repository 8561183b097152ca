"""Stands in for pycoral 2.0."""

__version__ = "2.0.0"
