"""Finding cases in the layouts that users have, splitting them by patient, and caching them for training."""
