"""Development tools. Run each from the repository's root: `uv run -m tools.FOLDER.NAME`."""
