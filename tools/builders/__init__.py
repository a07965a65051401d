"""Build the bundled models and the tests' stored references."""
