"""Worker processes, and the work that is sent to them."""
