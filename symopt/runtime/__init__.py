"""What runs a compiled solver. It needs NumPy alone, so that an exported solver can carry a copy."""
