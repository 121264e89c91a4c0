import doctest
import os
import re

import sklearn_seqhmm

os.environ["MPLBACKEND"] = "Agg"

project = "sklearn_seqhmm"
copyright = "2027, the sklearn_seqhmm developers"
release = sklearn_seqhmm.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.doctest",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]
default_role = "literal"

doctest_default_flags = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "ignore_pattern": r"demo\.py",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
    "image_srcset": ["2x"],
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_sourcelink = False
html_theme_options = {
    # Code needs the width everywhere else.
    "secondary_sidebar_items": {"generated/*": ["page-toc"]},
}
toc_object_entries_show_parents = "hide"
html_sidebars = {"index": [], "contributing": [], "changelog": []}


def keep_as_text(app, what, name, obj, options, lines):
    """Keep shapes such as (n_iter_,), and scikit-learn's labels, from being links."""
    for i, line in enumerate(lines):
        line = re.sub(r"(?<=[( ]n_)(\w+)_(?=[,)])", r"\1\\_", line)
        lines[i] = re.sub(r":ref:`([^`<]+?)( ?<\w+>)?`", r"\1", line)


def setup(app):
    app.connect("autodoc-process-docstring", keep_as_text, priority=900)
