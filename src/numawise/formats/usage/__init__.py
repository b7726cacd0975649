"""Usage as monitoring systems give it: the metrics API and Prometheus."""
