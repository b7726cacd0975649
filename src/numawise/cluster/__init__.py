"""Reports and bound pods, reconciled into a view of each node."""
