"""Detection, by name, of the columns that are neither samples nor features."""

import re
from collections import defaultdict
from collections.abc import Sequence

from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.io.names import FEATURE_DETAIL_COLUMN_PATTERN, normalize_name

# The *_COLUMN_PATTERN constants match a name in the form that `normalize_name` returns.
SUBJECT_ID_COLUMN_PATTERN = re.compile(
    "(pt|pat|subj|usubj|sub|part|rec|record|study|person|hadm|[efiprs])id|mrn|seqn|(pat|pt|subj|rec)(no|num)"
    "|(record|serial|accession|hospital)(no|nr|num|number)?"
)
OUTCOME_COLUMN_PATTERN = re.compile("outcome|response|responder|dx|(pheno)?type|disease|category")
EVENT_COLUMN_PATTERN = re.compile(
    "death|dead|died|deceased|alive|surviv(al|ed)|relapsed?|recurrence|progression|censor(ed)?"
    "|(os|pfs|dfs|rfs|vital|death)?(status|event)"
)
SAMPLE_METRIC_COLUMN_PATTERN = re.compile(
    r"n(counts?|features?|genes|umis?)(rna|bycounts)?|total(counts|reads)|lib(rary)?size|(percent|pct)(counts)?mt"
    r"|x?(umap|tsne)\d|[xy](coord|centroid|pos)[a-z]*|(array|image)(row|col)|rin|pmi"
    "|(s|g2m|doublet|scrublet)score|(percent|pct)(counts)?(mito|ribo|rb|hb)"
)
_STATISTIC = (
    "mean|average|avg|median|sum|totals?|sd|std|stdev|stddev|standarddeviation|se|sem|stderr|var|variance|cv"
    "|min|minimum|max|maximum|range|iqr"
)
SAMPLE_SUMMARY_COLUMN_PATTERN = re.compile(f"(row|col|column|grand|overall)?({_STATISTIC})s?|count|q[13]")
_DETAIL_COLUMN_PATTERN = re.compile(
    "fc|ratio|rank|pos|bp|mapinfo|coord(inate)?s?|(chr|chrom|tx|cds)(start|end)|(start|end|stop)(pos|position|bp)|(row|average)?(mz|rt|retentiontime)(min|s|sec|med)?|mass|mw|coverage|(unique)?peptides|tss|[tfz](stat|value)"
)
# These match words within a name. The first set is unlikely in a sample id; SD1 or Total_RNA_2 are not.
_STATISTIC_WORDS = re.compile(
    r"\b(mean|average|avg|median|stdev|std dev|log ?2? ?fc|lfc|fold ?change|[pq] ?val(ue)?s?|p ?adj|fdr)\b"
)
_WEAK_STATISTIC_WORDS = re.compile(r"\b(sd|sem|cv|variance|fc)\b")
_QUALITY_WORDS = re.compile(r"\b(detection|p ?val(ue)?s?|(abs )?calls?|flags|stderr|stdev|nbeads|narrays)\b")
_QUANTITY_WORDS = re.compile(
    r"\b((raw |read |expected |norm |normalized )?counts?|[fr]pkm|[tc]pm|(lfq )?intensity|ibaq|peptides"
    r"|(un)?methylated( signal)?|signal [ab]|(avg )?beta)\b"
)
BEAD_ARRAY_SUFFIX_PATTERN = re.compile(r"[._ ]AVG[._ ](Signal|Beta)$", re.IGNORECASE)


def _split_words(name: str) -> str:
    """Return `name` in lowercase, with spaces at its punctuation and camelCase boundaries."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().casefold()


def is_quality_column_name(name: str) -> bool:
    """Return whether `name` denotes detection p-values, calls or bead statistics."""
    return bool(_QUALITY_WORDS.search(_split_words(name)))


def is_feature_detail_column_name(name: str) -> bool:
    """Return whether the whole of `name` is that of a coordinate or statistic of a feature."""
    key = normalize_name(name)
    patterns = FEATURE_DETAIL_COLUMN_PATTERN, _DETAIL_COLUMN_PATTERN, SAMPLE_SUMMARY_COLUMN_PATTERN
    return any(pattern.fullmatch(key) for pattern in patterns)


def find_non_sample_column_names(names: Sequence[str]) -> list[bool]:
    """Flag the numeric columns `names`, of a table with samples in columns, that are not samples."""
    flags = [is_feature_detail_column_name(name) for name in names]
    words = [_split_words(BEAD_ARRAY_SUFFIX_PATTERN.sub("", name)) for name in names]
    has_quality_word = [bool(_QUALITY_WORDS.search(text)) for text in words]
    has_statistic_word = [bool(_STATISTIC_WORDS.search(text)) for text in words]
    if any(has_statistic_word):
        for index, text in enumerate(words):
            has_statistic_word[index] |= bool(_WEAK_STATISTIC_WORDS.search(text)) and not re.search(
                r"\d", text
            )
    # `S1 SD` beside `S1` or `S1 mean` is that sample's dispersion.
    stems = {text.removesuffix(" mean") for text in words}
    has_dispersion_word = [
        suffix in ("sd", "se", "sem", "cv") and stem in stems
        for stem, _, suffix in (text.rpartition(" ") for text in words)
    ]
    for matches in (has_quality_word, has_dispersion_word, has_statistic_word):
        # A word that every remaining column has, as in `S1 mean`, names the measurement itself.
        combined = [flag or match for flag, match in zip(flags, matches, strict=True)]
        flags = flags if all(combined) else combined
    # One letter is a statistic of limma or edgeR only directly after another statistic.
    for index in range(1, len(names)):
        follows_statistic = flags[index - 1] and re.search("fc|expr|cpm|val|fdr|mean", words[index - 1])
        flags[index] |= bool(follows_statistic) and names[index] in ("t", "B", "F", "LR", "z", "p", "P", "q")
    return flags


def reject_mixed_quantities(names: Sequence[str], file_name: str) -> None:
    """Raise ValueError if the sample columns `names` hold several quantities for the same samples."""
    columns_by_sample: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        words = _split_words(name.replace("iBAQ", "ibaq"))
        if match := _QUANTITY_WORDS.search(words):
            columns_by_sample[(words[: match.start()] + words[match.end() :]).strip()][match[0]] = name
    duplicates = [columns for columns in columns_by_sample.values() if len(columns) > 1]
    if len(duplicates) > 1:
        raise ValueError(
            f"{file_name} has several quantities for each sample, such as "
            f"{format_name_list(duplicates[0].values())}. Keep the columns of one quantity, or exclude the "
            "others with --annotation-column. If they are distinct samples, name them with --keep-column."
        )
