"""The HTML file that `report` writes."""
