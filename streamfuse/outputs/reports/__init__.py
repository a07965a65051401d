"""Plots of recordings and models."""
