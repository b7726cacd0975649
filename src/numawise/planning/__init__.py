"""What-if questions about a cluster: placing, explaining, capacity and defragmentation."""
