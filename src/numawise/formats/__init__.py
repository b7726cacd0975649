"""Outside documents, to and from the model."""
