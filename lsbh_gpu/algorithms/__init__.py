"""Numerical methods: arrays in, arrays out. They use no data frames and print nothing."""
