"""The public functions. Each command of the CLI is a thin call to one of them."""
