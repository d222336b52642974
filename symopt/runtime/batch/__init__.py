"""Many independent fits: their inputs, the chunks in which they are checked and solved, and their result."""
