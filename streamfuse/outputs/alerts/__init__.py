"""Alerts: rules over the public messages, and the actions that they set off."""
