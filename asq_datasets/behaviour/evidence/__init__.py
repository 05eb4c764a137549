"""The documents that an agent read, and the terms that it took from them."""
