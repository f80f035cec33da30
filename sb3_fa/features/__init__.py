"""From an observation to a feature vector. No SB3 and no torch."""
