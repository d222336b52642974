"""From Cython text to a loaded module: the toolchain and the cache."""
