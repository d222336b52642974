"""What a result can say with the help of its formulas: likelihoods, profiles, predictions and plots."""
