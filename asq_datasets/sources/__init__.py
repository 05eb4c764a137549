"""Readers that turn ASQ's files, logs, collected runs and built repositories into `Traces`."""
