"""Replays the same pod arrivals and exits under different settings."""
