import numpy as np

from lsbh_gpu.algorithms.training_summary.splits import build_node_splits
from lsbh_gpu.model.box import Box
from lsbh_gpu.model.rules import LinearProjection, SplitRule


def test_build_node_splits_orients_box_above_zero():
    scores = np.repeat([[0, 0], [8, 0], [0, 8]], 50, axis=0) + np.random.default_rng(0).normal(size=(150, 2))
    boxes = tuple(Box(np.array(lower), np.full(2, np.inf)) for lower in ([4, -np.inf], [-np.inf, 4]))
    node = SplitRule("leaf", LinearProjection(np.arange(2), np.zeros(2), np.eye(2)), boxes, (0, 1, 2))
    splits = build_node_splits(node, scores, is_at_antimode=False)
    assert [split.name for split in splits] == ["leaf, box 1", "leaf, box 2"]
    for split, box in zip(splits, boxes, strict=True):
        np.testing.assert_array_equal(split.compute_positions(node, scores) > 0, box.contains_points(scores))
