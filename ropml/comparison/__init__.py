"""Paired comparison of several models' scores for the same images."""
