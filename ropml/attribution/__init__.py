"""Explain a Keras or PyTorch classifier in terms of concepts that can be measured on its images."""

from ropml.attribution.analysis import Attribution, attribute
from ropml.attribution.vectors import ConceptVectors

__all__ = ["Attribution", "ConceptVectors", "attribute"]
