"""Downloading and tokenising, done before a job starts."""
