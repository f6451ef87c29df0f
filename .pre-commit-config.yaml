# `pre-commit install` makes each commit run the checks that take seconds.
repos:
  - repo: local
    hooks:
      - id: lint
        name: format, lint, types and import layers
        entry: tools/test --lint
        language: system
        types: [python]
        pass_filenames: false
