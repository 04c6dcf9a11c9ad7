"""Benchmarks of accuracy and speed. Run each as `python -m bench.<name>`."""
