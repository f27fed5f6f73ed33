"""A dataset at rest, in a folder or on the Hub: its files, its index and its stores."""
