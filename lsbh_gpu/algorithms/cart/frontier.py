"""The kernel that selects each new node's split, and the next node of best-first growth.

Exact ties are common in small nodes. They break as in scikit-learn's trees with ``random_state=0``: between
features by a random order that is drawn for each node, and between nodes by the order of a binary heap.
"""

from lsbh_gpu.algorithms.cart.layout import (
    CONSTANT_FEATURE,
    FEATURE,
    FINISHED,
    HEAP_SIZE,
    LEFT_CHILD,
    MISSING_LEFT,
    NO_VALID_SPLIT,
    NODE_COUNT,
    PARENT,
    RANDOM_STATE,
    ROOT_STEP,
    SPLIT_GAIN,
    SPLIT_MISSING_LEFT,
    SPLIT_THRESHOLD,
    TERMINAL_NODE,
    THRESHOLD,
    int64,
)
from lsbh_gpu.backends import Array, kernel

# `numpy.random.RandomState(0).randint(2**31 - 1)`, with which scikit-learn seeds its generator.
INITIAL_RANDOM_STATE = 209652396


def _advance_random_state(state: int) -> int:
    """Return the next state of the 32-bit xorshift generator (Marsaglia 2003)."""
    state ^= (state << 13) & 0xFFFFFFFF
    state ^= state >> 17
    return state ^ ((state << 5) & 0xFFFFFFFF)


def _select_feature(splits: Array, permutation: Array, state: Array) -> int:
    """Return the first feature with the maximum gain in a Fisher-Yates shuffle, or -1 if none has a split.

    Each drawn feature moves to the front of `permutation` if it is constant, and to the back otherwise.
    """
    best_feature, best_gain = -1, NO_VALID_SPLIT
    start, stop, random_state = 0, permutation.size, state[RANDOM_STATE]
    while start < stop:
        random_state = _advance_random_state(random_state)
        source = start + (random_state & 0x7FFFFFFF) % (stop - start)
        feature = permutation[source]
        gain = splits[feature, SPLIT_GAIN]
        if gain == CONSTANT_FEATURE:
            destination, start = start, start + 1
        else:
            destination = stop = stop - 1
        permutation[source] = permutation[destination]
        permutation[destination] = feature
        if gain > best_gain:
            best_feature, best_gain = feature, gain
    state[RANDOM_STATE] = random_state
    return best_feature


def _sift_up(heap: Array, gains: Array, position: int, node: int) -> None:
    """Insert `node` in a max-heap of nodes by their `gains`, starting from the vacant `position`."""
    while position > 0 and gains[heap[(position - 1) >> 1]] < gains[node]:
        heap[position] = heap[(position - 1) >> 1]
        position = (position - 1) >> 1
    heap[position] = node


def _pop_node(heap: Array, gains: Array, new_size: int) -> int:
    """Remove and return the top of a max-heap of ``new_size + 1`` nodes, by bottom-up deletion."""
    top, position = heap[0], int64(0)
    while 2 * position + 1 < new_size:
        child = 2 * position + 1
        if child + 1 < new_size and gains[heap[child + 1]] >= gains[heap[child]]:
            child += 1
        heap[position] = heap[child]
        position = child
    _sift_up(heap, gains, position, heap[new_size])
    return top


@kernel(threads_per_task=1)
def advance_frontier(
    task_index: int,
    worker_index: int,
    splits: Array,
    permutations: Array,
    heaps: Array,
    node_gains: Array,
    nodes: Array,
    states: Array,
) -> None:
    """Add one tree's new nodes to its heap, and make the node with the maximum gain its next `PARENT`.

    `permutations` has the shape (n_trees, n_candidates), and `heaps` and `node_gains` (n_trees, max_nodes).
    """
    state, heap, gains = states[task_index], heaps[task_index], node_gains[task_index]
    if state[PARENT] == FINISHED:
        return
    n_new_nodes = 1 if state[PARENT] == ROOT_STEP else 2
    for side in range(n_new_nodes):
        node, node_splits = state[NODE_COUNT] - n_new_nodes + side, splits[task_index, side]
        if node_splits[0, SPLIT_GAIN] != TERMINAL_NODE:
            feature = _select_feature(node_splits, permutations[task_index], state)
            if feature >= 0:
                gains[node], nodes[task_index, node, FEATURE] = node_splits[feature, SPLIT_GAIN], feature
                nodes[task_index, node, THRESHOLD] = int(node_splits[feature, SPLIT_THRESHOLD])
                nodes[task_index, node, MISSING_LEFT] = int(node_splits[feature, SPLIT_MISSING_LEFT])
        _sift_up(heap, gains, state[HEAP_SIZE], node)
        state[HEAP_SIZE] += 1
    state[PARENT] = FINISHED
    while state[PARENT] == FINISHED and state[HEAP_SIZE] > 0 and state[NODE_COUNT] < heap.size:
        state[HEAP_SIZE] -= 1
        node = _pop_node(heap, gains, state[HEAP_SIZE])
        if nodes[task_index, node, FEATURE] >= 0:
            state[PARENT], nodes[task_index, node, LEFT_CHILD] = node, state[NODE_COUNT]
            state[NODE_COUNT] += 2
