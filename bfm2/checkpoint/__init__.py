"""A model with its card: naming, saving, opening and applying it."""
