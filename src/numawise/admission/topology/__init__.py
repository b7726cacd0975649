"""The topology manager: hints, the policies that merge them, and the scope that walks a pod."""
