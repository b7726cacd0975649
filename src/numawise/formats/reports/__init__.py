"""Other projects' node reports, read into one model."""
