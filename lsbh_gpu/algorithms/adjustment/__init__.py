"""The estimation of covariate effects, and of the map from a new batch or platform to the training scale."""
