"""Varied and synthetic training audio: variations, rooms and backgrounds."""
