"""Readers of labelled audio: directories, manifests and label files."""
