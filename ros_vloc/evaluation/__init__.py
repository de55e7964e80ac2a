"""Metrics, reports and rendered scenes."""
