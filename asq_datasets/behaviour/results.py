"""The results of an analysis, and their titles. `asq analyze --help` imports this, so it imports nothing."""

TABLES = {
    "summary": "Traces, searches and their lengths",
    "transitions": "Transitions between states",
    "transition_matrix": "Transition probabilities",
    "transition_intervals": "Transition probabilities, with 95% intervals",
    "transitions_by_step": "Transitions by step",
    "states_by_step": "States by step",
    "queries": "Human questions and agent queries",
    "answers": "Logged answers against gold answers",
    "sessions": "Sessions",
    "lengths": "Searches per trace",
    "gaps": "Seconds between searches",
    "depths": "Documents requested",
    "moves": "Moves",
    "moves_by_step": "Moves by step",
    "intents": "Intents",
    "moves_by_intent": "Moves by intent",
    "intents_by_step": "Moves by intent and step",
    "ctar": "New terms found in earlier evidence (CTAR)",
    "ctar_intervals": "CTAR, with 95% intervals",
    "ctar_by_step": "CTAR by step",
    "ctar_by_intent": "CTAR by intent",
    "caches": "Result caches",
    "stopping": "Stopping stalled traces",
    "adaptive_depth": "Retrieving fewer documents",
}
SAVINGS = ("caches", "stopping", "adaptive_depth")
