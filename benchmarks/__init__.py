"""hubzarr beside its peers, on a loopback stand-in for the Hub. Run `python -m benchmarks`."""
