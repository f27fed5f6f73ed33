"""Change the rows of stores that are in a repo, for --append and --update."""
