"""Undo, redo and named saves for any app."""

__version__ = "0.1.0"
