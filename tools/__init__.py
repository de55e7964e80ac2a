"""Set-up, the demo, benchmarks and long trials. None of it is installed with the package."""
