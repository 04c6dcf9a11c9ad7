"""The entry point of the readers: from input files to a `Dataset`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import pandas as pd

from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.estimators.validation.text_values import format_cell, is_missing
from lsbh_gpu.io.dataset import Dataset, validate_sample_ids, validate_values
from lsbh_gpu.io.feature_names import assign_feature_names
from lsbh_gpu.io.formats import tenx
from lsbh_gpu.io.formats.dispatch import read_table
from lsbh_gpu.io.formats.h5ad import read_h5ad
from lsbh_gpu.io.layout.exclusion import mask_missing_annotations
from lsbh_gpu.io.layout.missing import NON_DETECT_METHODS
from lsbh_gpu.io.metadata.join import join_metadata
from lsbh_gpu.io.metadata.labels import extract_labels, infer_label_column
from lsbh_gpu.io.metadata.sample_metadata import read_metadata
from lsbh_gpu.io.names import find_name
from lsbh_gpu.io.parsing.parser import CellOptions
from lsbh_gpu.io.read_options import ReadOptions, fix_orientation
from lsbh_gpu.io.rows.dispatch import open_row_reader
from lsbh_gpu.io.rows.workbook import select_worksheet


def read_dataset(
    path: str | PathLike[str],
    *,
    labels: str | PathLike[str] | None = None,
    label_column: str | None = None,
    samples_in: str | None = None,
    feature_names: Sequence[str] | None = None,
    annotation_columns: Sequence[str] = (),
    keep_columns: Sequence[str] = (),
    decimal: str | None = None,
    missing_values: Sequence[str | float] = (),
    infer_missing_codes: bool = True,
    non_detects: str | float | None = None,
    worksheet: str | None = None,
    labels_worksheet: str | None = None,
    keep_unlabeled: bool = False,
    covariate_columns: Sequence[str] = (),
    id_column: str | None = None,
    symbol_column: str | None = None,
    layer: str | None = None,
    use_rep: str | None = None,
) -> Dataset:
    """Read a feature matrix from a file, and join its sample metadata.

    Parameters
    ----------
    path : str or path-like
        CSV, TSV or text (gzipped or not), xlsx, Parquet, GCT, GEO series matrix, GDS SOFT, h5ad, or a 10x
        HDF5 file, Matrix Market file or directory.
    labels : str or path-like, optional
        A sample sheet, joined by id, or a CLS file, joined by position.
    label_column : str, optional
        The column of the table or of the sheet that holds the labels.
    samples_in : {"rows", "columns"}, optional
        The orientation of the table. By default it is inferred, and an ambiguous table raises.
    feature_names : sequence of str, optional
        A saved model's features. They determine the orientation and the spelling of matching names.
        All-zero features and unlabeled samples are then retained. No feature is selected or reordered.
    annotation_columns : sequence of str, default=()
        Numeric columns that are not features, such as an age or a replicate id. Those
        that describe samples appear in `annotations` under exactly these names.
    keep_columns : sequence of str, default=()
        Columns or rows that stay features or samples, although their name or content suggests otherwise.
    decimal : {".", ","}, optional
        The decimal mark. By default it is inferred, and ambiguous numbers such as `1.034` raise.
    missing_values : sequence of str or float, default=()
        Additional codes for a missing value, in values, labels and annotations.
    infer_missing_codes : bool, default=True
        Treat -999, 9999 and similar codes as missing where they lie apart from a column's other values.
    non_detects : {"missing", "limit", "half-limit"} or float, optional
        The replacement for cells such as `ND` or `<0.1`. By default they raise.
    worksheet, labels_worksheet : str, optional
        The worksheets of `path` and `labels`. Needed only where several qualify.
    keep_unlabeled : bool, default=False
        Retain the samples that have no label, or no row in the sample sheet.
    covariate_columns : sequence of str, default=()
        Columns of the table or sheet, such as a batch or a survival time, that are neither features nor
        labels. `Dataset.get_annotation` and `Dataset.parse_covariates` raise if one is absent.
    id_column : str, optional
        The column that identifies the samples, in the table, in `obs` or in the sheet; or the features, in
        `var` or in a table with samples in columns. By default it is inferred.
    symbol_column : str, optional
        The column with the features' gene symbols. By default, one with a name such as `gene_symbol`.
    layer, use_rep : str, optional
        For an h5ad file, a key of `layers` or "raw", or a key of `obsm`, to read instead of `X`.

    Returns
    -------
    Dataset
        Its `notes` list everything that was dropped, renamed or assumed. Show them to the user.

    Raises
    ------
    ValueError
        If a file is corrupt or ambiguous. The message gives the location and the remedy.
    OSError
        If a file cannot be opened.
    """
    if samples_in not in (None, "rows", "columns"):
        raise ValueError(f"--samples-in must be 'rows' or 'columns'; got {samples_in!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.', ',' or None; got {decimal!r}.")
    is_number = isinstance(non_detects, int | float) and math.isfinite(non_detects)
    if not is_number and non_detects not in (None, *NON_DETECT_METHODS):
        raise ValueError(
            f"--non-detects must be {format_name_list(NON_DETECT_METHODS)} or a finite number; got "
            f"{non_detects!r}."
        )
    for name, value in (
        ("keep_columns", keep_columns),
        ("covariate_columns", covariate_columns),
        ("missing_values", missing_values),
    ):
        if isinstance(value, str):
            raise TypeError(f"{name} must be a list; got the string {value!r}.")
    notes: list[str] = []
    path = Path(path) if Path(path).is_dir() else _validate_file(path)
    if layer is not None and use_rep is not None:
        raise ValueError(f"--layer and --use-rep exclude each other; got {layer!r} and {use_rep!r}.")
    if (layer is not None or use_rep is not None) and path.suffix.lower() != ".h5ad":
        raise ValueError(f"--layer and --use-rep are for h5ad files; got {path.name}.")
    model_names = None if feature_names is None else [str(name) for name in feature_names]
    has_model = model_names is not None
    options = ReadOptions(
        label_column,
        annotation_columns,
        samples_in,
        model_names,
        metadata=None,
        keep_columns=keep_columns,
        infer_missing_codes=infer_missing_codes,
        non_detects=non_detects,
        cell_options=CellOptions(decimal, [format_cell(code) for code in missing_values]),
        covariate_columns=covariate_columns,
        id_column=id_column,
        symbol_column=symbol_column,
    )
    worksheet = select_worksheet(path, worksheet, notes)
    metadata = None
    if labels is not None:
        metadata_path = _validate_file(labels)
        data_worksheet = worksheet if metadata_path.samefile(path) else None
        metadata_worksheet = select_worksheet(
            metadata_path,
            labels_worksheet,
            notes,
            sample_sheet_columns=options.requested_columns,
            excluded=data_worksheet,
        )
        metadata = read_metadata(
            metadata_path, options.requested_columns, notes, worksheet=metadata_worksheet
        )
        if id_column is not None and (index := find_name(id_column, list(metadata.raw_columns))) is not None:
            metadata = replace(metadata, id_column=list(metadata.raw_columns)[index])
    options = replace(options, metadata=metadata)
    if path.suffix.lower() == ".h5ad":
        data = read_h5ad(
            path, fix_orientation(options, "rows", path.name), notes, layer=layer, use_rep=use_rep
        )
    elif tenx.is_matrix_market(path):
        data = tenx.read_matrix_market(path, options, notes)
    elif path.suffix.lower() in tenx.HDF5_SUFFIXES:
        data = tenx.read_hdf5(path, options, notes)
    else:
        data = read_table(open_row_reader(path, worksheet=worksheet), options, notes)
    data = _apply_id_column(data, options)
    validate_sample_ids(data, path.name)
    if symbol_column is not None and (data.variables or data).symbols is None:
        name_list = format_name_list(data.feature_details, limit=30) if data.feature_details else "none"
        raise ValueError(
            f"--symbol-column must name a column that describes the features of {path.name}; got "
            f"{symbol_column!r}. It has {name_list}."
        )
    for name in keep_columns:
        if find_name(name, data.feature_names) is None and find_name(name, data.sample_ids) is None:
            raise ValueError(f"--keep-column must name a feature or sample of {path.name}; got {name!r}.")
    data = assign_feature_names(data, model_names, notes)
    if metadata is not None:
        data, columns = join_metadata(data, metadata, notes, keep_all=has_model or keep_unlabeled)
        if label_column is None:
            columns = [name for name in columns if find_name(name, annotation_columns) is None]
            label_column = infer_label_column(metadata, columns, covariate_columns, notes)
    data = mask_missing_annotations(data, options, notes)
    if label_column is not None:
        data = extract_labels(data, label_column, notes, keep_all=has_model or keep_unlabeled)
    data = _rename_annotations(data, annotation_columns)
    data = validate_values(data, path.name, notes, keep_zeros=has_model)
    return replace(data, notes=tuple(notes), decimal=decimal)


def list_input_files(path: Path) -> list[Path]:
    """List the files that reading `path` opens: the three of a 10x Matrix Market sample, or else `path`."""
    return (
        list(tenx.find_matrix_market_files(path)) if path.exists() and tenx.is_matrix_market(path) else [path]
    )


def _apply_id_column(data: Dataset, options: ReadOptions) -> Dataset:
    """Take the sample ids from the annotation `options.id_column`. Raise if no file has that column."""
    if (name := options.id_column) is None:
        return data
    if find_name(name, list(data.annotations)) is None:
        if find_name(name, data.feature_details) is not None or (
            options.metadata and options.metadata.id_column
        ):
            return data
        columns = [
            *data.annotations,
            *data.feature_details,
            *(options.metadata.raw_columns if options.metadata else ()),
        ]
        hint = (
            f" The other columns that are not measurements are {format_name_list(columns, limit=30)}."
            if columns
            else ""
        )
        raise ValueError(f"--id-column: there is no column {name!r}.{hint}")
    column = data.get_annotation(name, "--id-column")
    # A table's reader has already taken these ids verbatim, and `NA` can be one.
    ids = column.where(column.notna(), column.index.where(column.index.map(is_missing), "")).tolist()
    if "" in ids:
        raise ValueError(f"--id-column: {name!r} is empty for the sample {data.sample_ids[ids.index('')]!r}.")
    annotations = data.annotations.set_axis(pd.Index(ids, dtype=object))
    if find_name(name, options.annotation_columns) is None:
        annotations = annotations.drop(columns=column.name)
    return replace(data, sample_ids=ids, annotations=annotations, has_sample_ids=True)


def _validate_file(name: str | PathLike[str]) -> Path:
    """Return `name` as a path, or raise FileNotFoundError if it is not a file."""
    path = Path(name)
    if not path.is_file():
        raise FileNotFoundError(
            f"Expected a file; got the directory {path}." if path.is_dir() else f"There is no file {path}."
        )
    return path


def _rename_annotations(data: Dataset, requested_names: Sequence[str]) -> Dataset:
    """Rename the annotations that match `requested_names` to exactly those names."""
    columns = list(data.annotations.columns)
    for name in requested_names:
        if (index := find_name(name, columns)) is not None:
            columns[index] = name
        elif find_name(name, data.feature_details) is None:
            hint = f" They are {format_name_list(columns, limit=30)}." if columns else ""
            raise ValueError(f"There is no column {name!r} among the annotations of the samples.{hint}")
    return replace(data, annotations=data.annotations.set_axis(columns, axis=1))
