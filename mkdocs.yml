site_name: priorwise
site_description: Bayesian regression whose priors step aside when the data contradict them
theme:
  name: readthedocs
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members_order: source
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - Follow a guide:
      - choosing-a-prior.md
      - guide-trial.md
      - guide-price.md
      - guide-marketing.md
  - State a model:
      - data.md
      - formulas.md
      - families.md
      - survival.md
      - groups.md
      - priors.md
      - defaults.md
      - shrinkage.md
      - averaging.md
  - Read and check a fit:
      - results.md
      - conflicts.md
      - comparing.md
      - figures.md
      - saving.md
  - Borrow, design and decide:
      - sensitivity.md
      - reusing.md
      - simulating.md
  - Look something up:
      - reference.md
      - command-line.md
      - methods.md
      - speed.md
  - Change it:
      - architecture.md
      - extending.md
      - contributing.md
