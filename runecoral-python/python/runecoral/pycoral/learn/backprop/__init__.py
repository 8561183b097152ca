"""Training the last layer."""
