"""The scikit-learn estimators, which validate their input, call the algorithms and store the results."""
