"""The SQLite map."""
