"""Stage 4: sample sheets and CLS files, their join to a `Dataset`, and its labels."""
