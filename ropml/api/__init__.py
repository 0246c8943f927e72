"""A finished study as a Python object, which the command line and the review app use too."""
