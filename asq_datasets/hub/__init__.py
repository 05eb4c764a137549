"""Publishing: Parquet configs, pushes to the Hub, cards, and the PyTerrier and ir_datasets views of a subset."""
