"""Sphinx's settings, for `make docs`. The reference comes from the docstrings, and the rest from the Markdown here."""

project = html_title = "shardfeed"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinxcontrib.programoutput"]
html_theme = "furo"
html_show_copyright = html_copy_source = False
html_static_path, html_css_files = ["site.css"], ["site.css"]

smartquotes = False  # quotation marks and dashes are often part of an argument
myst_heading_anchors = 3
default_role = "literal"  # so that `this` is code in a docstring, as it is in Markdown
autodoc_typehints = "none"  # the annotations name private aliases; each argument's text says what it takes
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"
maximum_signature_line_length = 200
