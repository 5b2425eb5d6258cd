# `make docs` builds the manual. Its navigation is the table of pages in README.md.
site_name: streambayes
site_description: A streaming Bayesian engine. Events in, a posterior for each key out.
site_dir: build/site
use_directory_urls: false
exclude_docs: |
  /site/*.py
  __pycache__/
not_in_nav: /repository/
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
watch: [README.md, streambayes]

hooks:
  - docs/site/pages.py
  - docs/site/reference.py
  - docs/site/self_contained.py

extra:
  generator: false

theme:
  name: material
  font: false
  favicon: site/icon.svg
  icon:
    logo: material/chart-bell-curve
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - navigation.top
    - search.highlight
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light}
extra_css: [site/manual.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # GitHub's anchors, so that one link serves the repository and the site.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/site/docstrings.py]
            docstring_style: google
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            inherited_members: true
            line_length: 88
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
