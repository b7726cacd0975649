"""The audit as a service, which turns watch events into metrics and Events."""
