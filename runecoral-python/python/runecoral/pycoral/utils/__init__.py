"""Devices, interpreters and label files."""
