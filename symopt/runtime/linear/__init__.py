"""The block structure of a metric, and its inverse for error bars."""
