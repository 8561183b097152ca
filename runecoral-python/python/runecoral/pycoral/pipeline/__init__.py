"""Models in segments."""
