"""The losses, each in a file with its families of distributions."""
