"""Live audio from microphones and network streams, each read in a process of its own."""
