"""Vector norms against the complexity of dependency trees (Ek and Ilinykh 2023). MDD and MHD are in `tree_metrics`."""
