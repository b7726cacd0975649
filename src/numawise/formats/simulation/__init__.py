"""A simulation's input, its variants and its saved results."""
