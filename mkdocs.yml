# Build with `python -m zensical`, which puts docs.theme on the import path.
site_name: mtlopt
site_description: "Multi-task learning objectives: a CVXPY model, a fast solver and a proven gap"
use_directory_urls: false  # so that the built site also opens from disk

nav:
  - Getting started: index.md
  - tutorial.md
  - models.md
  - objectives.md
  - algorithms.md
  - walkthrough.md
  - fitting.md
  - files.md
  - verifying.md
  - guarantees.md
  - speed.md
  - changelog.md
  - Reference:
      - gallery.md
      - api.md
      - formats.md
      - architecture.md

exclude_docs: |
  /theme/*.py
  __pycache__/

theme:
  variant: classic
  font: false  # the default fonts come from the network
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [theme/site.css]

markdown_extensions:
  - admonition
  - docs.theme.mathml:MathML
  - pymdownx.arithmatex: {generic: true, tex_inline_wrap: ["", ""], tex_block_wrap: ["", ""]}
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions:
              - griffe_sphinx  # reads the `#:` comments of attributes
              - docs.theme.inherited
            docstring_section_style: list
            filters:  # what only the solvers call is left out
              - "!^_"
              - "!^(symbol|degree|cvxpy|value|gradient|prox|conjugate)$"
              - "!^(separable|dual_norm|prox_of_square|kinks|quantile_level)$"
              - "!^(resolution|gauge|admissible|curvature|anchors|gram)$"
              - "!^(summarized|supports_intercept|require_rows|overview)$"
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
