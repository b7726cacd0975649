"""A CPU plugin for Katalyst's resource manager, which serves the engine's decisions."""
