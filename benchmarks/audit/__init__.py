"""Everyday models, fitted from the starts that people type, with every "converged" put to the test.

`catalogue` lists the models, `trials` draws their fits, `peer` runs SciPy, `refutation` looks for a way
down from an answer, and `verdicts` judges a fit. To look into one:

    trial = draw(MODELS["Hill"], 17)
    trial.model.problem.solve(trial.start, trial.data, bounds=trial.model.named_bounds)
"""
