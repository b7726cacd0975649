"""The Helm chart, the plain manifests, and what generates them."""
