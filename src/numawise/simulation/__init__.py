"""What if: the same arrivals and exits, replayed under other settings."""
