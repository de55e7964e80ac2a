"""Making a narrow SuperPoint from the full one. Importing any of these imports torch."""
