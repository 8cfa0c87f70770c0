site_name: karhunen
theme:
  name: readthedocs
  highlightjs: false
hooks: [scripts/site_pages.py]
exclude_docs: "*.py"
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            docstring_style: numpy
            heading_level: 2
            inherited_members: true
            filters: ["!^_"]
            show_root_heading: true
            show_source: false
            show_bases: false
