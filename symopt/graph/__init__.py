"""SymPy lowered to shared nodes, and their derivatives."""
