"""The server side of the Settings page, which edits the monitor's config file."""
