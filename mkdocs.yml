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
  - Guides:
      - choosing-a-prior.md
      - guide-trial.md
      - guide-price.md
      - guide-marketing.md
  - Models:
      - data.md
      - formulas.md
      - families.md
      - survival.md
      - groups.md
      - priors.md
      - defaults.md
      - shrinkage.md
      - averaging.md
  - Results:
      - results.md
      - conflicts.md
      - sensitivity.md
      - comparing.md
      - reusing.md
      - simulating.md
      - figures.md
      - saving.md
  - Interfaces:
      - command-line.md
      - scikit-learn.md
  - reference.md
  - Inside:
      - closed-forms.md
      - sampler.md
      - speed.md
      - architecture.md
      - extending.md
      - contributing.md
