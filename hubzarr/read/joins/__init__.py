"""Read stores that differ as one split."""
