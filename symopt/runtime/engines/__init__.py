"""The ways to run a solve: one fit, a batch, minibatches and a cluster."""
