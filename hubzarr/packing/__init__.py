"""Turn a source into sharded v3: a plan first, then one task for each file."""
