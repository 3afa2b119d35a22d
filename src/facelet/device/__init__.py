"""Targets that run an exported file."""
