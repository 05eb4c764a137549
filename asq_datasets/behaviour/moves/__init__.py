"""Moves and intents: by lexical rules or by a model, and how far labellers agree."""
