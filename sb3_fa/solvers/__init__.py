"""Least-squares equations: summing them from experience, and solving them."""
