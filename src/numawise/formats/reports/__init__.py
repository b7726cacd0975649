"""Node reports, ours and other projects', read into one model."""
