"""Readers that turn a user's files into documents and tables."""
