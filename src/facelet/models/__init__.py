"""Backbones, heads and their stored weights."""
