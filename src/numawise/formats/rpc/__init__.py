"""This package declares the protobuf messages that the node services exchange."""
