"""Jinja templates of the generated Cython."""
