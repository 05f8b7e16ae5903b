import torch_geometric_cold

project = 'torch_geometric_cold'
version = torch_geometric_cold.__version__
extensions = ['myst_parser', 'sphinx.ext.autodoc', 'sphinx.ext.napoleon']
myst_heading_anchors = 3
html_theme = 'furo'
html_title = 'PyG Cold'
html_show_copyright = False
autodoc_member_order = 'bysource'
autodoc_typehints = 'description'
autodoc_typehints_description_target = 'documented_params'
autodoc_inherit_docstrings = False
