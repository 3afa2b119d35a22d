"""Datasets, packs, samplers and augmentation."""
