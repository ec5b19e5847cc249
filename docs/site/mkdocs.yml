# hooks.py adds the README, the changelog and the generated references, and builds the navigation from the README's table.
site_name: yanagi
docs_dir: ..
site_dir: ../../build/docs/site
exclude_docs: |
  /site/*
  !/site/extra.css
  *.py
  *.mk
use_directory_urls: false
strict: true
extra_css: [site/extra.css]
hooks: [hooks.py]
validation:
  anchors: warn
  omitted_files: warn
  nav:
    not_found: info # The other tools' references are copied in after the build.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../../python]
          options:
            docstring_options:
              warn_missing_types: false # Options that arrive in `**options` are typed by its TypedDict.
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            line_length: 100
            show_attribute_values: false
            show_labels: false
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_root_toc_entry: false
            show_signature_annotations: true
            separate_signature: true
            show_source: false
