"""What a model stores about its training data, to validate another cohort without them."""
