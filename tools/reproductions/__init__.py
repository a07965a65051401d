"""Reproduce the papers' experiments."""
