"""Evaluates a recipe or a model: metrics, and an HTML report of its errors."""
