"""Ways to retrieve less, and the evidence that each loses."""
