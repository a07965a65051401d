"""Detects the onsets and offsets of sounds. Positions are frame counts; see `bands`."""
