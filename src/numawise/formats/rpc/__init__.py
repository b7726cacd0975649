"""The protobuf messages that the node services exchange."""
