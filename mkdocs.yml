site_name: ropml
use_directory_urls: false # so that site/index.html also opens from disk

theme:
  name: readthedocs # bundles its fonts and scripts
  highlightjs: false # it would load from another host; Pygments highlights at build time
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [tools/docs_hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # A Returns section describes one value, on any number of lines.
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false

markdown_extensions:
  - mkdocs-click
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

nav:
  - Home: index.md
  - install.md
  - Tutorial: tutorial.md
  - How-to guides:
      - how-to/import-cohort.md
      - how-to/configure.md
      - how-to/networks.md
      - how-to/predict.md
      - how-to/python.md
      - how-to/review.md
      - how-to/serve.md
      - how-to/export.md
      - how-to/experiments.md
      - how-to/compare.md
      - how-to/farfum.md
      - how-to/share.md
      - how-to/gate.md
      - how-to/scale.md
      - how-to/recover.md
      - how-to/measure-vessels.md
      - how-to/synthesize.md
      - how-to/fine-tune-segmenter.md
      - how-to/explain-model.md
      - how-to/tabular.md
  - Methods:
      - methods/deidentification.md
      - methods/segmentation.md
      - methods/features.md
      - methods/classifier.md
      - methods/evaluation.md
      - methods/cross-validation.md
      - methods/screening.md
      - methods/intervention.md
      - methods/attribution.md
      - methods/case-explanations.md
      - methods/course.md
      - methods/monotonic.md
      - methods/synthetic.md
      - methods/departures.md
  - Reference:
      - reference/cli.md
      - reference/settings.md
      - reference/api.md
      - reference/sheets.md
      - reference/images.md
      - reference/tables.md
      - reference/stages.md
      - reference/outputs.md
      - reference/features.md
      - reference/mlflow.md
      - reference/gate.md
  - Background:
      - validation.md
      - glossary.md
      - bibliography.md
      - architecture.md
