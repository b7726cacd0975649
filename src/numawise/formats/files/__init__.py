"""Users' files, from bytes to documents and tables."""
