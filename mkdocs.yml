site_name: warmsweep
strict: true
use_directory_urls: false
exclude_docs: |
  reference.py
  __pycache__/
theme: {name: readthedocs, highlightjs: false, navigation_depth: 2}
extra_css: [site.css]
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
nav:
  - index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - A script, unedited: script-recipes.md
      - A loop of your own: porting.md
      - Lightning: lightning.md
      - The Trainer, with LoRA: trainer.md
      - A language model: language-models.md
      - Reinforcement learning: rl.md
      - Eight GPUs: gpus.md
      - Slurm: slurm.md
      - Servers and clouds: cloud.md
      - Notebooks: notebooks.md
      - Comparing methods and sizes: compare.md
      - Watching and cleaning up: watching.md
      - Steering: steering.md
      - A sweep that went wrong: trouble.md
  - Reference:
      - keys.md
      - space-files.md
      - commands.md
      - python.md
      - scripts.md
      - trainables.md
      - objectives.md
      - convert.md
      - frameworks.md
      - large-models.md
      - fit.md
      - examples.md
      - results.md
      - mlflow.md
      - sweep-folder.md
      - resuming.md
      - cluster.md
      - machine.md
      - plugins.md
      - glossary.md
  - Explanations:
      - search.md
      - fidelity.md
      - speed.md
      - architecture.md
