"""The functions that `streamfuse` exports to Python programs."""
