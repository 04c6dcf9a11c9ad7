"""Parsers and models for the tests of reports and figures."""

from collections import Counter
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np

from lsbh_gpu.model.results import NodeStatus
from tests.fitted import make_fitted_model, make_shifted_groups


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text_chunks = Counter(), [], []
        self.feed(path.read_text("utf-8"))
        self.text = " ".join("".join(self.text_chunks).split())
        self.figures = sorted(figure.stem for figure in path.parent.glob("figures/*"))

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes += attributes

    def handle_data(self, data):
        self.text_chunks.append(data)


def extract_svg_texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def make_model_with_duplicate_names():
    """Fit a model in which "a/1" names both the box of class "a" (node 1) and a class (node 7)."""
    y, groups = np.repeat(["a", "a/1"], [80, 60]), np.r_[np.arange(80) % 4, np.arange(60) % 2]
    X = make_shifted_groups(groups)
    return make_fitted_model(X, groups, y, unsplit=NodeStatus.TOO_SMALL), X, groups, y
