"""The audit as a service: changes in; metrics and events out."""
