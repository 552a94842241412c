"""From a network's last tensors to results."""
