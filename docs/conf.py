"""How Sphinx builds the site: `make docs`.

Its source is the whole checkout, so that a link means the same in the site as in the Markdown.
"""

import re

from streamtext import __version__ as release

project = "streamtext"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CONTRIBUTING.md", "data/README.md", "docs/*.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 3

default_role = "code"  # docstrings mark names as Markdown does
add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
autodoc_mock_imports = ["sentence_transformers"]  # only the thorough tests install it
autodoc_inherit_docstrings = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"streamtext {release}"
html_copy_source = html_show_copyright = False
html_theme_options = {"light_css_variables": {"code-font-size": "72%"}}  # fits 100 columns


def add_contents(app, page, source):
    """The sidebar is the README's table of pages."""
    if page == root_doc:
        manual = source[0].partition("\n## Manual\n")[2]
        for part, links in re.findall(r"^\| (\w+) \| (\[.*)$", manual, re.MULTILINE):
            pages = "\n".join(re.findall(r"\]\((.+?)\.md\)", links))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {part}\n\n{pages}\n```\n"


def setup(app):
    app.connect("source-read", add_contents)
