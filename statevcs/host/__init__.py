"""Telling the app about a restore: by command, signal or URL."""
