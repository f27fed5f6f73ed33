"""Find the stores in a tree, open them and read their arrays."""
