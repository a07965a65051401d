"""Recognises smoke, CO and low-battery alarms by pitch and temporal pattern. See docs/alarms.md."""
