"""Send agents' searches through pipelines, and score what comes back."""
