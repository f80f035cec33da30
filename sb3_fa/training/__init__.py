"""What the algorithms stand on: base classes, stepping, and checkpoints."""
