"""Readers of stored audio. `opening.open_audio` selects one by a file's content, not its name."""
