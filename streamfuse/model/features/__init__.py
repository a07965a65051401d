"""Feature extraction: frame features, aggregated incrementally into classifier inputs."""
