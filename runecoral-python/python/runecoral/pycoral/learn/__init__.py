"""Teaching a classifier new classes, from embeddings."""
