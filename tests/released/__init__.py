"""What a release has stored, shuffled and saved. Only the public API is used here."""
