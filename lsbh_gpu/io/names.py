"""Patterns of conventional column names, and the lookup and deduplication of names."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

_SUFFIX = "(s|ids?|names?|no|nr|number|symbols?|barcode|accession)?"
# These patterns match a column name in the form that `normalize_name` returns.
SAMPLE_COLUMN_PATTERN = re.compile(
    "(sample|patient|subject|participant|donor|specimen|case|individual|animal|mouse|cell|cellline|barcode"
    f"|event|run|geoaccession){_SUFFIX}"
)
FEATURE_COLUMN_PATTERN = re.compile(
    "(ensembl|entrez|hgnc)?(gene|probe|probeset|transcript|protein|peptide|metabolite|feature|marker|mirna"
    f"|cpg|otu|symbol){_SUFFIX}|(target|tracking)id|(ensembl|entrez|hgnc|hugo|uniprot){_SUFFIX}|idref"
)
ID_COLUMN_PATTERN = re.compile(r"|ids?|names?|index|no|nr|obs|row|rownames?|rowid|unnamed\d+")
LABEL_COLUMN_PATTERN = re.compile("label|class|group|condition|target")
DESIGN_COLUMN_PATTERN = re.compile(
    f"({LABEL_COLUMN_PATTERN.pattern}|batch|replicate|plate|lane|sex|gender|species|subtype|diagnosis|treatment|tissue|cluster|date)(id)?"
)
BATCH_COLUMN_PATTERN = re.compile(
    "(meta|seq|sequencing|extraction|processing|scan|library|array|study|clinical)?"
    "(batch|plate|lane|run|chip|slide|flowcell|site|cent(er|re)|cohort|rep|replicate|visit|operator)"
    "(id|no|nr|num|number|code|order)?|(injection|acquisition)order"
    r"|(leiden|louvain)(res|r)?\d*|(seurat|kmeans)clusters?|[a-z]*snnres\d+"
)
CLINICAL_COLUMN_PATTERN = re.compile(
    "age((at|in)[a-z]+|years|yrs)?|bmi|weight|height|(tumou?r)?(stage|grade|size|purity)|smok(er|ing)|year"
    "|(os|pfs|dfs|rfs|dss|survival|followup|vital)?(time|days|months|years|status|event)|os|pfs|dfs|survival"
)
FEATURE_DETAIL_COLUMN_PATTERN = re.compile(
    "(gene|transcript|effective)?(chr|chrom|chromosome|seqnames|start|end|stop|position|strand|length|width"
    "|gc|gccontent|description|biotype)|basemean|log2?(fc|foldchange)|(adj)?[pq]val(ue)?|padj|fdr|lfcse"
    "|stat|aveexpr|logcpm|score|molweightkda"
)


def normalize_name(name: str) -> str:
    """Remove letter case, spaces and punctuation from `name`."""
    return (name if name.isalnum() else re.sub(r"[\W_]+", "", name)).casefold()


def is_id_column_name(name: str) -> bool:
    """Return whether `name` denotes an id column. `plate_id` does; `lipid` and `BID` do not."""
    key = normalize_name(name)
    is_conventional = any(
        pattern.fullmatch(key)
        for pattern in (ID_COLUMN_PATTERN, SAMPLE_COLUMN_PATTERN, FEATURE_COLUMN_PATTERN)
    )
    return is_conventional or bool(re.search(r"[ _.](?i:id)$|[a-z]I[Dd]$", name))


def find_name(name: str, names: Sequence[str]) -> int | None:
    """Return the index of `name` in `names`: its exact match, its only normalized match, or None."""
    if name in names:
        return names.index(name)
    key = normalize_name(name)
    matches = [index for index, other in enumerate(names) if normalize_name(other) == key]
    return matches[0] if key and len(matches) == 1 else None


def find_names(requested_names: Iterable[str], names: Sequence[str]) -> list[int]:
    """Return the index in `names` of each of `requested_names` that `find_name` matches."""
    return [index for name in requested_names if (index := find_name(name, names)) is not None]


def find_duplicates(names: Iterable[str]) -> list[str]:
    """Return the names that occur more than once."""
    return [name for name, count in Counter(names).items() if count > 1]


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Append numeric suffixes to duplicates as R does (`TP53`, `TP53.1`), skipping names in use."""
    used_names = set(names)
    counts: dict[str, int] = {}
    unique_names = []
    for name in names:
        new_name = name
        if name in counts:
            while new_name in used_names:
                counts[name] += 1
                new_name = f"{name}.{counts[name]}"
            used_names.add(new_name)
        counts.setdefault(name, 0)
        unique_names.append(new_name)
    return unique_names
