"""What users call: the verbs of a problem, solvers, results, bound functions and export."""
