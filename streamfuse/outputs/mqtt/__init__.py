"""Bridges that pass the public messages on to other systems."""
