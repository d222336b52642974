"""The Python side of the compiled code: plans, single passes and what the core calls back."""
