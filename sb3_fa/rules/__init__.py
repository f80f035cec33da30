"""What one transition does to the weights. No SB3 and no torch."""
