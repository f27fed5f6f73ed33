"""All that talks to the Hub."""
