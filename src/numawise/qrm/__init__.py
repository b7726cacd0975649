"""A CPU plugin for Katalyst's QoS resource manager. The engine decides; this only translates."""
