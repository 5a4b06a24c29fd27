# Each hook checks the whole project, whenever a commit touches a file of its language.
repos:
  - repo: local
    hooks:
      - id: rustfmt
        name: rustfmt
        entry: .ci/lint rustfmt
        language: system
        types: [rust]
        pass_filenames: false
      - id: clippy
        name: clippy
        entry: .ci/lint clippy
        language: system
        types: [rust]
        pass_filenames: false
      - id: ruff
        name: ruff
        entry: .ci/lint ruff
        language: system
        types_or: [python, pyi]
        pass_filenames: false
      - id: mypy
        name: mypy
        entry: .ci/lint mypy
        language: system
        files: ^python/
        pass_filenames: false
