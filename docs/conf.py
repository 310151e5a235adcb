"""Sphinx settings. The source directory is the repository's root, so relative links work as is."""

project = html_title = "censorsim"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["*.md", "docs/*.md", "results/*/tables.md"]
myst_heading_anchors = 3
autodoc_typehints = "none"
html_theme = "furo"
suppress_warnings = ["misc.highlighting_failure", "toc.not_included", "myst.header"]
default_role = "literal"
