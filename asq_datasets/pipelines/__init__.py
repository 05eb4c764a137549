"""Retrievers and re-rankers, as PyTerrier transformers. They depend on the collection alone."""
