"""Compute statistics: from chunks as they pass, and by reading only what did not pass."""
