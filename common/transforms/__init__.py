"""Preprocessing, augmentation, and the dictionary transforms that the configs name."""
