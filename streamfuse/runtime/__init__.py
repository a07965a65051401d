"""Runs the engine for each room: the pipeline that replay shares, and the live monitor."""
