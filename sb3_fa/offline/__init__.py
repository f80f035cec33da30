"""What a log tells of another policy than the one that made it."""
