"""The frame detector: a small causal network that gives each label a probability every 64 ms."""
