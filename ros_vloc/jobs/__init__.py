"""Whole jobs, as the command line, the nodes and users' own programs ask for them."""
