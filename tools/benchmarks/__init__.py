"""Measure accuracy, speed and endurance."""
