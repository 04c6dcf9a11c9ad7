"""Recognize sample ids and feature names, and match them across rewritings."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

# Accessions, and the sequences that name amplicon variants, identify features only.
FEATURE_ACCESSION = re.compile(
    r"ENS[A-Z]*[GTP]\d{6,}.*|.+_at|AFFX.+|ILMN_\d+|A_\d\d_P\d+|cg\d{8}|[NX][MR]_\d+.*|FBgn\d+|AT\dG\d{5}"
    r"|(\w{3}-)?(miR|let)-.+|[ACGT]{50,}",
    re.IGNORECASE,
)
SAMPLE_ACCESSION = re.compile(r"GSM\d+.*|[SED]RR\d+.*|TCGA[-.].+|GTEX[-.].+|.+\.(bam|cel)", re.IGNORECASE)
FEATURE_NAME = re.compile(
    FEATURE_ACCESSION.pattern + r"|rs\d+|(gene|feature|probe|protein|metabolite|marker|otu|pc|g)[ _.-]?\d+",
    re.IGNORECASE,
)
SAMPLE_NAME = re.compile(
    SAMPLE_ACCESSION.pattern + r"|.*[ACGT]{12,}.*|.*rep[ _.-]?\d+"
    r"|(sample|patient|subject|donor|mouse|cell|case|control|ctrl|tumou?r|normal|wt|ko|s|p|pt)[ _.-]?\d+",
    re.IGNORECASE,
)
COMMON_GENES = {"actb", "gapdh", "b2m", "tp53", "trp53", "myc", "egfr", "brca1", "pten", "a1bg", "a2m"}

# Estimates a proportion with a standard error of about 2%, whatever the number of names.
MAX_NAMES_CHECKED = 500
# A judgment: a few samples may be named after the genes that were knocked out in them, but rarely this many.
MIN_COMMON_GENE_COUNT = 3
# A judgment: a shorter list with common genes may be the samples of a knockout experiment.
MIN_GENE_LIST_LENGTH = 100

_NUMBERED_GENE = re.compile(r"gene[ _.-]?\d+|rs\d+", re.IGNORECASE)
# Columns such as `TCGA-BRCA`, `GTEx.Liver`, `p1` or the protein `P04637` can be features.
_SAMPLE_COLUMN = re.compile(rf"(?=.*\d)(?!p[ _.-]?\d+$)({SAMPLE_NAME.pattern})", re.IGNORECASE)
# A 10x cell barcode has 14 or 16 bases and a library number. K-mers and guide sequences have no number.
_CELL_BARCODE = r"(.*[_:.#-])?([ACGT]{14}|[ACGT]{16})[-.]\d+([_.-].*)?"
_SAMPLE_ACCESSION_COLUMN = re.compile(rf"(?=.*\d)({SAMPLE_ACCESSION.pattern}|{_CELL_BARCODE})", re.IGNORECASE)
_R_PREFIX = re.compile(r"^X(?=[\d._])")
_SEPARATOR = re.compile(r"[\W_]")
_INTEGER = re.compile(r"0*(\d+)(\.0+)?")
_VERSIONED_ACCESSION = re.compile(r"(ENS[A-Z]*[GTP]\d{6,}|[NX][MRP]_\d+)\.\d+")
# cBioPortal and UCSC Xena name a sample without the letter of its vial.
_TCGA_VIAL = re.compile(r"(tcga|target)\.\w+\.\w+\.\d\d[a-z]")
_PATH_SEPARATOR = re.compile(r"[/\\]")
_FILE_SUFFIX = re.compile(
    r"(_?Aligned|_?ReadsPerGene|[._](sorted|sort|dedup|markdup|rmdup|filtered|trimmed|counts?|htseq|genes))*"
    r"(\.(sortedByCoord|out))*\.(bam|sam|cram|cel|idat|fastq|fq|fcs|mzml|mzxml|raw|wiff|gpr|rcc|vcf|bed|bw|sf"
    r"|h5|txt|tsv|csv|tab|counts?|results)(\.(gz|bz2|zip))?$",
    re.IGNORECASE,
)
# A bare number or word, such as `1` or `control`, is a prefix of unrelated ids by chance.
_SPECIFIC_PREFIX = re.compile(r"(?=.*\d).*[^\W\d].*|(tcga|gtex|target)\..+|[acgt]{12,}.*")


def has_majority_match(pattern: re.Pattern[str], names: Sequence[str]) -> bool:
    """Return whether `pattern` matches more than half of an evenly spaced subsample of `names`."""
    subsample = names[:: 1 + len(names) // MAX_NAMES_CHECKED]
    return 2 * sum(bool(pattern.fullmatch(name)) for name in subsample) > len(subsample)


def count_common_genes(names: Iterable[str]) -> int:
    """Count the symbols of `COMMON_GENES` that occur in `names`."""
    return len(COMMON_GENES.intersection(map(str.casefold, names)))


def is_feature_list(names: Sequence[str]) -> bool:
    """Return whether `names` are feature accessions or a long list of gene symbols (strong evidence)."""
    is_genome = len(names) >= MIN_GENE_LIST_LENGTH and count_common_genes(names) >= MIN_COMMON_GENE_COUNT
    return is_genome or has_majority_match(FEATURE_ACCESSION, names)


def resembles_feature_list(names: Sequence[str]) -> bool:
    """Return whether `names` look like feature names or include a common gene symbol (weak evidence)."""
    return has_majority_match(FEATURE_NAME, names) or count_common_genes(names) > 0


def is_transposed(row_names: Sequence[str], column_names: Sequence[str]) -> bool:
    """Return whether the names clearly show features in rows and samples in columns.

    Rows may be named after genes, as in a knockout screen, so feature names in the columns take precedence.
    An axis without string names is passed as an empty list.
    """
    if has_majority_match(FEATURE_ACCESSION, row_names):
        return not (is_feature_list(column_names) or has_majority_match(FEATURE_NAME, column_names))
    if has_majority_match(_SAMPLE_ACCESSION_COLUMN, column_names):
        return not has_majority_match(SAMPLE_NAME, row_names)
    if is_feature_list(column_names) or has_majority_match(FEATURE_NAME, column_names):
        return False
    if has_majority_match(_SAMPLE_COLUMN, column_names):
        return has_majority_match(FEATURE_NAME, row_names) or count_common_genes(row_names) > 1
    has_gene_rows = is_feature_list(row_names) or has_majority_match(_NUMBERED_GENE, row_names)
    return has_gene_rows and len(row_names) > len(column_names) and not count_common_genes(column_names)


def normalize_identifier(name: str) -> str:
    """Remove what R and spreadsheets change in an identifier, and the version of an accession."""
    name = _R_PREFIX.sub("", name.strip())
    if match := _INTEGER.fullmatch(name) or _VERSIONED_ACCESSION.fullmatch(name):
        name = match[1]
    return _SEPARATOR.sub(".", name).casefold()


def _is_file_name(name: str) -> bool:
    """Return whether `name` is an absolute path or has the extension of a data file."""
    return name.startswith(("/", "./", "../")) or "\\" in name or bool(_FILE_SUFFIX.search(name))


def _normalize_stem(name: str) -> str:
    """Normalize `name` without its directories and extensions, if it is a file name."""
    if _is_file_name(name):
        name = _FILE_SUFFIX.sub("", _PATH_SEPARATOR.split(name.rstrip("/"))[-1])
    return normalize_identifier(name)


def _normalize_padding(name: str) -> str:
    """Normalize `name` as a stem, without the zeros that pad a number after a letter, as in `P01`."""
    return re.sub(r"([^\W\d]\.?)0+(?=\d)", r"\1", _normalize_stem(name))


def _generate_prefixes(key: str) -> Iterator[str]:
    """Yield a normalized `key` and each prefix that ends at a separator, longest first."""
    while key:
        yield key
        if _TCGA_VIAL.fullmatch(key):
            yield key[:-1]
        key = key.rpartition(".")[0]


def _list_embedded_ids(name: str) -> list[str]:
    """List the normalized ids that a barcode or file name may contain, in order of precedence."""
    stem = _normalize_stem(name)
    prefixes = list(_generate_prefixes(stem))
    if not _is_file_name(name):
        return [key for key in prefixes if key != stem and _SPECIFIC_PREFIX.fullmatch(key)]
    directories = [normalize_identifier(part) for part in reversed(_PATH_SEPARATOR.split(name)[:-1])]
    # R replaces the separators of a path with periods, so the stem may start at any of them.
    tokens = [] if directories else stem.split(".")
    suffixes = [".".join(tokens[start:]) for start in range(1, len(tokens))]
    return prefixes + [key for key in directories + suffixes if _SPECIFIC_PREFIX.fullmatch(key)]


def _has_opposite_sign(name: str, other: str) -> bool:
    """Return whether one name has `+` where the other has `-`. R writes `CD4+` and `CD4-` as `CD4.`."""
    return any({*pair} == {"+", "-"} for pair in zip(reversed(name), reversed(other), strict=False))


def _group_indices(
    entries: Iterable[tuple[str, int]], normalize: Callable[[str], str]
) -> dict[str, list[int]]:
    """Group the indices of (name, index) `entries` by normalized name, without blank names."""
    groups = defaultdict(list)
    for name, index in entries:
        groups[normalize(name)].append(index)
    groups.pop("", None)
    return dict(groups)


class IdMatches(NamedTuple):
    """The result of matching ids to reference ids.

    Attributes
    ----------
    indices : dict of int to int
        The index of the reference id of each id that has exactly one match.
    ambiguous : list of (int, int)
        The (id, reference id) index pairs that compete with another pair.
    """

    indices: dict[int, int]
    ambiguous: list[tuple[int, int]]


class IdMatcher:
    """Match one list of ids to any number of reference lists, normalizing the ids once.

    Parameters
    ----------
    ids : sequence of str
        Sample ids or feature names.
    """

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids = ids
        self._groups: dict[Callable[[str], str], dict[str, list[int]]] = {}

    def match_names(self, reference: Sequence[str]) -> IdMatches:
        """Match equal ids, and then the remaining ones by `normalize_identifier`."""
        lookup = _index_names(reference)
        exact = {index: lookup[name] for index, name in enumerate(self._ids) if name in lookup}
        return self._match_remaining(reference, IdMatches(exact, []), normalize_identifier)

    def match_stems(self, reference: Sequence[str]) -> IdMatches:
        """Match as `match_names` does, and then the remaining ids by file stem, and without zero padding."""
        matches = self._match_remaining(reference, self.match_names(reference), _normalize_stem)
        return self._match_remaining(reference, matches, _normalize_padding)

    def match_prefixes(self, reference: Sequence[str]) -> IdMatches:
        """Match each barcode or file name, on either side, to the longest id that it contains."""
        own_groups = self._get_groups(_normalize_stem)
        lookup = _index_names(reference)
        groups = _group_indices(lookup.items(), _normalize_stem)
        shared = own_groups.keys() & groups.keys()
        pairs = {(index, other) for key in shared for index in own_groups[key] for other in groups[key]}
        for index, keys in self._embedded_ids:
            pairs.update((index, other) for other in _find_first_group(keys, groups))
        for name, other in lookup.items():
            pairs.update((index, other) for index in _find_first_group(_list_embedded_ids(name), own_groups))
        return self._resolve_pairs(reference, IdMatches({}, []), self._drop_shadowed(pairs, reference))

    def _drop_shadowed(self, pairs: set[tuple[int, int]], reference: Sequence[str]) -> list[tuple[int, int]]:
        """Drop each pair whose longer id also has a match with an equal stem."""
        stems = {
            pair: (_normalize_stem(self._ids[pair[0]]), _normalize_stem(reference[pair[1]])) for pair in pairs
        }
        equal_stems = {stem for stem, other in stems.values() if stem == other}
        return [
            pair
            for pair, (stem, other) in stems.items()
            if stem == other or max(stem, other, key=len) not in equal_stems
        ]

    @cached_property
    def _embedded_ids(self) -> list[tuple[int, list[str]]]:
        """List the index and the embedded ids of each id that has any."""
        return [(index, keys) for index, name in enumerate(self._ids) if (keys := _list_embedded_ids(name))]

    def _get_groups(self, normalize: Callable[[str], str]) -> dict[str, list[int]]:
        """Return the indices of the ids, grouped by `normalize`."""
        if normalize not in self._groups:
            entries = ((name, index) for index, name in enumerate(self._ids))
            self._groups[normalize] = _group_indices(entries, normalize)
        return self._groups[normalize]

    def _match_remaining(
        self, reference: Sequence[str], matches: IdMatches, normalize: Callable[[str], str]
    ) -> IdMatches:
        """Extend `matches` with the unmatched ids that are equal after `normalize`."""
        used = set(matches.indices.values())
        unused = [entry for entry in _index_names(reference).items() if entry[1] not in used]
        if not unused or len(matches.indices) == len(self._ids):
            return matches
        own_groups = self._get_groups(normalize)
        pairs = [
            (index, other)
            for key, others in _group_indices(unused, normalize).items()
            for index in own_groups.get(key, ())
            if index not in matches.indices
            for other in others
        ]
        return self._resolve_pairs(reference, matches, pairs)

    def _resolve_pairs(
        self, reference: Sequence[str], matches: IdMatches, pairs: Iterable[tuple[int, int]]
    ) -> IdMatches:
        """Add the one-to-one index `pairs` to `matches`, and report the other pairs as ambiguous."""
        pairs = sorted(
            pair for pair in pairs if not _has_opposite_sign(self._ids[pair[0]], reference[pair[1]])
        )
        own_counts, other_counts = (Counter(pair[side] for pair in pairs) for side in (0, 1))
        unique = {index: other for index, other in pairs if own_counts[index] == other_counts[other] == 1}
        return IdMatches(matches.indices | unique, [pair for pair in pairs if pair[0] not in unique])


def _index_names(names: Sequence[str]) -> dict[str, int]:
    """Map each distinct name to its last index."""
    return {name: index for index, name in enumerate(names)}


def _find_first_group(keys: Iterable[str], groups: dict[str, list[int]]) -> list[int]:
    """Return the group of the first of `keys` that has one, or an empty list."""
    return next((groups[key] for key in keys if key in groups), [])


def match_names(names: Sequence[str], reference: Sequence[str]) -> dict[int, int]:
    """Match names exactly, or by a rewriting that has one possible match on each side.

    The rewritings are those of R (`X001`, periods for punctuation) and of spreadsheets (lost leading zeros,
    `14.0`), letter case, and the version of an Ensembl or RefSeq accession.

    Parameters
    ----------
    names, reference : sequence of str
        The two lists, in any order.

    Returns
    -------
    dict of int to int
        The index in `reference` for each index in `names` that has a match.
    """
    return IdMatcher(names).match_names(reference).indices
