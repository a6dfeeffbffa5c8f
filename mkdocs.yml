site_name: ivope
site_description: What a policy or treatment would earn, from logged data alone, and how far to trust it.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
nav:
  - Start here: index.md
  - Tutorials:
      - tutorials/checkpoints.md
      - tutorials/customers.md
      - tutorials/reviewer.md
  - Guides:
      - Policies and episodes:
          - guides/evaluate.md
          - guides/sweeps.md
          - guides/training.md
          - guides/decisions.md
          - guides/tails.md
          - guides/hidden.md
      - Tables:
          - guides/bandits.md
          - guides/effects.md
      - Any question:
          - guides/options.md
          - guides/support.md
          - guides/weights.md
          - guides/sensitivity.md
          - guides/missing.md
      - Your data:
          - guides/data.md
          - guides/exports.md
          - guides/libraries.md
          - guides/policies.md
      - guides/experiments.md
  - Explanation:
      - explanation/idea.md
      - explanation/auto.md
      - explanation/auto_formulas.md
      - explanation/extrapolation.md
      - explanation/proxies.md
      - explanation/methods.md
      - explanation/architecture.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - JSON: reference/json.md
      - reference/warnings.md
      - What combines: reference/combinations.md
      - reference/stability.md
      - reference/glossary.md
  - Benchmarks:
      - Summary: benchmarks.md
      - The study: study.md
      - benchmarks/calibration.md
      - benchmarks/control.md
      - benchmarks/better_policies.md
      - benchmarks/shipping.md
      - benchmarks/confounding.md
      - benchmarks/step_tables.md
      - benchmarks/propensities.md
      - benchmarks/curves.md
      - benchmarks/speed.md
