"""Common to all audio input: the `source.Source` interface, samples and resampling."""
