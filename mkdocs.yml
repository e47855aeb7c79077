site_name: uedlab
site_description: Unsupervised environment design for reinforcement learning
strict: true
use_directory_urls: false
exclude_docs: |
  /*.py
  __pycache__/
hooks: [docs/site_hooks.py]
watch: [uedlab, README.md, CHANGELOG.md, CONTRIBUTING.md]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette: {primary: blue grey, accent: teal}
extra_css: [site.css]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Start here:
      - tutorial.md
      - concepts.md
      - choosing.md
  - How to:
      - how-to/environment.md
      - how-to/no-reward.md
      - how-to/robot.md
      - how-to/simulators.md
      - how-to/method.md
      - how-to/trainer.md
      - how-to/paper.md
      - how-to/diagnose.md
      - how-to/demonstrations.md
  - Reference:
      - methods.md
      - scout.md
      - training.md
      - presets.md
      - evaluation.md
      - probe.md
      - sweeps.md
      - reports.md
      - curriculum.md
      - extending.md
      - demonstrations.md
      - export.md
      - flags.md
      - run-folder.md
      - from-dcd.md
      - performance.md
  - Domains:
      - mazes.md
      - keymaze.md
      - sokoban.md
      - box2d.md
      - minigrid.md
      - minigrid-ids.md
      - gymnasium.md
  - Python API:
      - api.md
      - api/runs.md
      - api/curriculum.md
      - api/domains.md
      - api/methods.md
      - api/learners.md
      - api/demonstrations.md
  - Project:
      - CHANGELOG.md
      - architecture.md
      - CONTRIBUTING.md
