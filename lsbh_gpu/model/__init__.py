"""Rules and result types, which the algorithms produce and the layers above them read."""
