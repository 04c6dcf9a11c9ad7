"""Plain versions of the connectivity statistics, on dense matrices."""

import numpy as np
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist
from scipy.special import xlogy

NEIGHBOR_COUNTS = np.array([4, 5, 6, 8, 10, 12, 16, 20, 25, 32, 40, 50, 64, 80, 100, 128, 160])


def build_adjacency(neighbors):
    adjacency = np.zeros((len(neighbors),) * 2)
    np.put_along_axis(adjacency, neighbors, 1, axis=1)
    return adjacency


def diffuse_values(adjacency, values, is_fixed, n_steps):
    weights = np.eye(len(values)) + adjacency + adjacency.T
    for _ in range(n_steps):
        values = np.where(is_fixed, values, weights @ values / weights.sum(axis=1))
    return values


def measure_flux(neighbors, radii, mask):
    count = np.clip(int(2 / 3 * min(mask.sum(), (~mask).sum())), 3, 20)
    adjacency, ranks = build_adjacency(neighbors[:, :count]), np.argsort(np.argsort(radii, kind="stable"))
    mutual, maxima, fractions = adjacency * adjacency.T, [], []
    for side in mask, ~mask:
        crossings = adjacency[:, ~side].sum(axis=1)
        seed = np.arange(len(mask)) == np.where(side, crossings, -1).argmax()
        values = diffuse_values(adjacency, seed * 1.0, seed | ~side, 6).astype(np.float32)
        crossed = ~side
        fluxes = [mutual[crossed][:, ~crossed].sum()]
        for point in np.argsort(-values, kind="stable")[: np.count_nonzero(values)]:
            crossed[point] = True
            fluxes.append(mutual[crossed][:, ~crossed].sum())
        maxima.append(max(fluxes))
        boundary_rank = np.average(ranks[side], weights=crossings[side]) if crossings[side].any() else np.inf
        fractions.append(np.mean(ranks[side] <= boundary_rank))
    return mutual[mask][:, ~mask].sum(), min(maxima), count, min(fractions)


def refine_partition(neighbors, mask):
    adjacency = build_adjacency(neighbors[:, : np.clip(min(mask.sum(), (~mask).sum()) // 3, 3, 10)])
    for _ in range(4):
        mask = diffuse_values(adjacency, mask * 1.0, False, 5).astype(np.float32) > 0.5
    return mask


def measure_closest_pair(points, mask):
    sides, variance = (points[mask], points[~mask]), points.var(axis=0).sum()
    distances = cdist(*sides)
    radii = [np.linalg.norm(side - side.mean(axis=0), axis=1) for side in sides]
    pair = np.unravel_index(distances.argmin(), distances.shape)
    eccentricity = min(
        side_radii[index] / side_radii.mean() for side_radii, index in zip(radii, pair, strict=True)
    )
    within = sum((side_radii**2).sum() for side_radii in radii) / len(points)
    first, second = (
        side[np.argsort(np.linalg.norm(side - side[index], axis=1))[: min(distances.shape)]]
        for side, index in zip(sides, pair, strict=True)
    )
    axis = first.mean(axis=0) - second.mean(axis=0)
    separation = axis @ axis / 2 / np.sqrt(((first @ axis).var() + (second @ axis).var()) / 2)
    return np.log(distances.min() / variance**0.5), eccentricity, 1 - within / variance, np.log(separation)


def compute_component_llr(sorted_distances, distance, bridge_count):
    length, llrs = distance if bridge_count else distance / 2, [0.0]
    for count in NEIGHBOR_COUNTS[sorted_distances.shape[1] > NEIGHBOR_COUNTS]:
        radii = sorted_distances[:, count]
        radius, size = (radii.min(), count) if count >= 32 else (np.exp(np.log(radii).mean()), len(radii))
        if radius <= distance and count / radius > bridge_count / length:
            counts, lengths = np.array([size, bridge_count]), np.array([size * radius / count, length])
            llrs.append(xlogy(counts, counts / lengths / (counts.sum() / lengths.sum())).sum())
    return max(llrs)


def compute_max_merge_llr(distances, bridge_count):
    sorted_distances = np.sort(distances, axis=1)
    cores = sorted_distances[:, bridge_count]
    reachabilities = np.maximum(np.maximum(distances, cores), cores[:, None])
    tree, llrs = minimum_spanning_tree(reachabilities + 1e-9 * distances).toarray(), [0.0]
    for first, second in np.argwhere(tree):
        labels = connected_components((tree > 0) & (tree < tree[first, second]), directed=False)[1]
        sides = [sorted_distances[labels == labels[point]] for point in (first, second)]
        if min(map(len, sides)) >= 5:
            distance = reachabilities[first, second]
            llrs.append(min(compute_component_llr(side, distance, bridge_count) for side in sides))
    return max(llrs)
