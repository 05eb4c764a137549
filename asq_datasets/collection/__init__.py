"""Questions, qrels and documents."""
