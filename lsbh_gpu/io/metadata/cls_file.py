"""The CLS format of class labels."""

from pathlib import Path

from lsbh_gpu.estimators.messages import format_name_list
from lsbh_gpu.io.rows.encoding import iterate_text_lines


def read_cls(path: Path) -> list[str]:
    """Return the label of each sample, in the order of the file."""
    lines = [line.strip() for line in iterate_text_lines(path) if line.strip()]
    if len(lines) < 3 or not lines[1].startswith("#"):
        raise ValueError(f"{path.name} is not a CLS file: it needs counts, '#' and class names, and labels.")
    labels = " ".join(lines[2:]).split()
    if lines[0].lower() == "#numeric":
        return labels
    declared_count, classes = lines[0].split()[0], lines[1].removeprefix("#").split()
    if declared_count != str(len(labels)):
        raise ValueError(
            f"{path.name} declares {declared_count} samples on line 1 but has {len(labels)} labels."
        )
    return _decode_cls_labels(path.name, labels, classes)


def _decode_cls_labels(file_name: str, labels: list[str], classes: list[str]) -> list[str]:
    """Replace the codes of a CLS file by class names, if index and order of appearance give the same."""
    codes = list(dict.fromkeys(labels))
    if set(codes) <= set(classes):
        return labels
    by_case = {name.casefold(): name for name in classes}
    if len(by_case) == len(classes) and all(code.casefold() in by_case for code in codes):
        return [by_case[label.casefold()] for label in labels]
    mappings = [dict(zip(codes, classes, strict=True))] if len(codes) == len(classes) else []
    for start in 0, 1:
        by_index = {str(index): name for index, name in enumerate(classes, start)}
        if all(code in by_index for code in codes):
            mappings.append({code: by_index[code] for code in codes})
    if not mappings:
        raise ValueError(
            f"{file_name} names the classes {format_name_list(classes)} but uses {format_name_list(codes)}."
        )
    for code in codes:
        if len(names := dict.fromkeys(mapping[code] for mapping in mappings)) > 1:
            raise ValueError(
                f"The code {code!r} in {file_name} is ambiguous between the classes "
                f"{format_name_list(names)}: codes can index the names on line 2, or follow them in order of "
                "appearance. Write the class names in place of the codes on line 3."
            )
    return [mappings[0][label] for label in labels]
