"""How agents search: states, moves, sessions, and what they take from the documents that they read."""
