site_name: khop
site_description: Graph neural networks on large graphs
site_dir: build/manual
strict: true
use_directory_urls: false # so that the pages open from a folder, without a server
hooks: [scripts/manual_hooks.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start: index.md
  - tutorial.md
  - concepts.md
  - Jobs:
      - jobs/classify.md
      - jobs/recommend.md
      - jobs/forecast.md
      - jobs/serve.md
      - jobs/gpu.md
      - jobs/cluster.md
      - jobs/extend.md
      - jobs/move.md
  - Reference:
      - Commands:
          - command-line.md
          - importing.md
          - databases.md
          - training.md
          - predicting.md
          - appending.md
          - serving.md
          - partitioning.md
      - Python:
          - sampling.md
          - samplers.md
          - models.md
          - gpu.md
          - distributed.md
          - queue.md
      - API:
          - api/khop.md
          - api/nn.md
          - api/ops.md
          - api/distributed.md
          - api/pyg.md
      - Other libraries:
          - migrating.md
          - pyg.md
          - dgl.md
      - installing.md
      - format.md
      - cpp.md
      - architecture.md
      - benchmarks.md
      - speed.md
