"""From graphs to Cython text, and from the text to a loaded module."""
