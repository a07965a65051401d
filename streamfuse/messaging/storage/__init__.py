"""Event storage: the SQLite history, its queries, and each event's saved audio."""
