"""Compact face embedders: train, quantize, evaluate and run."""

__version__ = "0.2.0"
