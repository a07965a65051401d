"""Replay of recordings: as streams, or in a batch with one recording to a worker."""
