"""Scores of one mask against its reference, and their tables."""
