"""A Storage Bucket on the Hub, whose files have hashes but no versions."""
