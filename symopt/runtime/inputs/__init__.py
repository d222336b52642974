"""Validation of what users pass, and its conversion to what compiled code reads."""
