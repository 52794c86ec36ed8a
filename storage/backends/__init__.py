"""Where a store keeps its bytes."""
