"""Bytes and paths, with a module for each kind of place."""
