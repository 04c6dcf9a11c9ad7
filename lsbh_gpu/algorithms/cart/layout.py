"""The fields of the arrays in which the kernels store a batch of trees."""

from typing import Any

import numpy as np

# numba compiles a callee again for each integer literal that reaches it, unless the literal is cast.
int64: Any = np.int64

# The int64 array `nodes` (n_trees, max_nodes, N_NODE_FIELDS). Node 0 is the root.
N_NODE_FIELDS = 8
# The left child, or `LEAF`. The right child is the next node.
LEFT_CHILD = 0
# The best split: an index into the tree's candidate features or -1, the sum of the two ranks that the
# threshold separates, and whether missing values go left.
FEATURE, THRESHOLD, MISSING_LEFT = 1, 2, 3
# The node's range in each array of training rows, and in the array of held-out rows.
TRAIN_START, TRAIN_STOP, HELD_OUT_START, HELD_OUT_STOP = 4, 5, 6, 7

# The int64 array `states` (n_trees, N_STATE_FIELDS).
N_STATE_FIELDS = 4
PARENT, NODE_COUNT, HEAP_SIZE, RANDOM_STATE = range(N_STATE_FIELDS)
# `PARENT` is the node whose children the next step searches, or one of these values.
ROOT_STEP, FINISHED = -1, -2

# The float64 array `splits` (n_trees, 2, n_candidates, N_SPLIT_FIELDS), with the best split of each new node
# on each candidate feature.
N_SPLIT_FIELDS = 3
SPLIT_GAIN, SPLIT_THRESHOLD, SPLIT_MISSING_LEFT = range(N_SPLIT_FIELDS)
# A gain is not negative, or it is one of these values. A terminal node is pure or too small to split.
NO_VALID_SPLIT, CONSTANT_FEATURE, TERMINAL_NODE = -1.0, -2.0, -3.0

# Exceeds four times any number of rows, so a threshold next to it is above every rank that is present.
MISSING_RANK = 2**30
