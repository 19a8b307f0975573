"""convert: gives the layers of an existing network depth."""

from daconv.convert.rewriting import convert

__all__ = ["convert"]
