"""This package serves the engine's decisions as a CPU plugin of Katalyst's resource manager."""
