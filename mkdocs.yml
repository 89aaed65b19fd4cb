site_name: zoo
site_description: Graph neural networks on PyTorch Lightning
# Pages then open straight from the disk.
use_directory_urls: false
hooks: [scripts/manual.py]

theme:
  name: readthedocs
  highlightjs: false  # It would come from the internet.
extra_css: [manual.css]

markdown_extensions:
  - codehilite: {guess_lang: false, noclasses: true}
  - toc: {permalink: true, toc_depth: 3}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start here: index.md
  - Tutorials:
      - tutorials/first-model.md
      - tutorials/own-data.md
      - tutorials/question.md
      - tutorials/recommend.md
      - tutorials/notebook.md
  - How to predict:
      - how-to/best-model.md
      - how-to/other-targets.md
      - how-to/linked-tables.md
      - how-to/links.md
      - how-to/typed-graphs.md
      - how-to/knowledge-graphs.md
      - how-to/molecules.md
      - how-to/embeddings.md
  - How to use a run:
      - how-to/decisions.md
      - how-to/explain.md
      - how-to/runs.md
      - how-to/fine-tuning.md
      - how-to/predictor.md
      - how-to/serve.md
      - how-to/export.md
  - How to experiment:
      - how-to/experiments.md
      - how-to/python.md
      - how-to/own-model.md
      - how-to/plugins.md
      - how-to/large-graphs.md
      - how-to/cluster.md
  - Reference:
      - reference/glossary.md
      - reference/commands.md
      - reference/models.md
      - reference/aggregators.md
      - reference/data.md
      - reference/tasks.md
      - reference/python.md
      - reference/files.md
      - reference/databases.md
      - reference/questions.md
      - reference/sql.md
      - reference/runs.md
      - reference/experiments.md
      - reference/outputs.md
      - reference/extending.md
      - devices.md
  - Measurements:
      - results.md
      - reference/measured.md
      - speed.md
  - Architecture: architecture.md
