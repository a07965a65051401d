"""Trains the frame detector. `recipe`, `sounds` and `sampling` need no PyTorch; the rest do."""
