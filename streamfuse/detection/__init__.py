"""From samples to labelled events, with no thread, clock or socket. Start at `pipeline`."""
