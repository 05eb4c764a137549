"""Run agents, record them or import their output, and write a subset that a source reads."""
