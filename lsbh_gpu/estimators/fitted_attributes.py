"""Convert the result of a search to the fitted attributes of `LSBH`."""

from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from lsbh_gpu.algorithms.training_summary.summary import SampleData, summarize_training_data
from lsbh_gpu.backends import Backend, to_host
from lsbh_gpu.backends.indexing import upload_indices
from lsbh_gpu.estimators import model_file, tables
from lsbh_gpu.estimators.cuts import select_cut
from lsbh_gpu.estimators.features_table import build_features_table
from lsbh_gpu.estimators.responses import RESPONSES, EncodedResponse
from lsbh_gpu.model.hierarchy import prune_nodes
from lsbh_gpu.model.results import SearchResult
from lsbh_gpu.model.rule_set import RuleSet, Visit, collect_subgroups


def _list_leaf_visits(backend: Backend, result: SearchResult) -> list[Visit]:
    """List the rows of each leaf of a hierarchy whose nodes hold the rows that its rules assign."""
    row_sets = [node.rows for node in result.parts if not node.has_children]
    rows, offsets = upload_indices(backend, np.concatenate(row_sets)), [0, *accumulate(map(len, row_sets))]
    return [Visit(leaf, rows[start:stop], None) for leaf, (start, stop) in enumerate(pairwise(offsets))]


def _set_tables(model: Any, samples: SampleData, encoded: EncodedResponse) -> None:
    """Set the tables that describe the cut of a `model` whose rules, nodes and labels are set."""
    nodes, rules, observation_ids = model.parts_, model.rules_, samples.observation_ids
    model.tests_ = tables.build_tests_table(nodes, encoded, model.n_test_resamples)
    model.modes_ = tables.build_modes_table(nodes)
    model.verdicts_ = tables.build_verdicts_table(nodes, rules, model.tests_)
    model.subgroups_ = tables.build_subgroups_table(
        nodes, rules, model.labels_, RESPONSES[model.response], encoded, observation_ids
    )
    model.features_ = build_features_table(nodes, rules, model.labels_, samples.X, observation_ids)
    if model.n_subgroups is not None:
        tables.mark_significance(model)


def set_fitted_attributes(
    model: Any, result: SearchResult, hierarchy: RuleSet, samples: SampleData, encoded: EncodedResponse
) -> None:
    """Set the rules, labels, tables and training summary of a model, at the cut ``model.n_subgroups``.

    Parameters
    ----------
    model : LSBH
    result : SearchResult
        Its rows are independent observations, which the attributes expand to the rows of `samples`.
    hierarchy : RuleSet
        The rules of all splits.
    samples : SampleData
    encoded : EncodedResponse
    """
    X, observation_ids = samples.X, samples.observation_ids
    has_antimode_splits = model._select_method().has_antimode_splits
    # The rules may assign a replicate to another leaf than the mean of its subject, which the search used.
    if has_antimode_splits and observation_ids[-1] + 1 == len(observation_ids):
        visits = _list_leaf_visits(X.backend, result)
    else:
        visits = hierarchy.route_samples(X, samples.labels, keep_scores=not has_antimode_splits)
    cut = select_cut(hierarchy, model.n_subgroups)
    model._hierarchy_rules, model._cut, model._leaves = hierarchy, cut, to_host(collect_subgroups(X, visits))
    model.rules_, model.subjects_ = cut.rules, observation_ids
    model.labels_ = cut.leaf_subgroups[model._leaves]
    model.parts_ = [
        replace(node, rows=tables.expand_rows(node.rows, observation_ids))
        for node in prune_nodes(result.parts, cut)
    ]
    model.outliers_ = np.zeros(len(observation_ids), bool)
    model.outliers_[tables.expand_rows(result.outliers, observation_ids)] = True
    model.hierarchy_ = tables.build_hierarchy_table(result.parts, encoded, observation_ids)
    _set_tables(model, samples, encoded)
    model.training_ = summarize_training_data(
        hierarchy, samples, model.outliers_, has_antimode_splits=has_antimode_splits, visits=visits
    )
    model.versions_ = model_file.get_software_versions()
    # The stability of an earlier fit would describe other subgroups.
    for name in "stability_", "consensus_":
        vars(model).pop(name, None)
