"""Explaining a model file that another program trained, without a study."""
