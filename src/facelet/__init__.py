"""Compact face embedders: train, quantize, evaluate and run."""

__version__ = "0.1.0"
