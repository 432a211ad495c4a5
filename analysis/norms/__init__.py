"""Vector norms against the complexity of dependency trees (Ek and Ilinykh 2023), and ranking by it."""
