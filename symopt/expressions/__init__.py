"""symopt's own SymPy objects, and the traversals that see through them."""
