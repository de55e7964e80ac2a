"""The `vloc` command: arguments and printing only."""
