"""Loaders: iterables of sampled batches with their columns."""
