"""The `asq` command: a thin layer over the public functions. Heavy imports wait until a command runs."""
