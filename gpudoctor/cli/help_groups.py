"""How --help groups the commands, and the options of a command that has many."""

COMMAND_GROUPS = {
    "Start here": {
        "check": "Find out whether your GPU is ready, and what to do next",
        "install": "Install torch or an application, tested on your GPU",
        "bench": "Measure how fast your GPU trains, or why a script is slow",
        "report": "Collect the facts for a bug report",
    },
    "Solve a problem, or run your work": {
        "fix": "Fix what `check` found, asking before each change",
        "explain": "Explain an error message or a log",
        "undo": "Reverse the last install",
        "run": "Run a script on the GPU, with the packages it needs",
        "tune": "Find the settings that make training faster",
        "fit": "See whether a model fits in a GPU's memory",
    },
    "Other computers, and housekeeping": {
        "db": "See what runs on a card, or compare cards",
        "compare": "Show how reports from two or more computers differ",
        "export": "Write a requirements file, pyproject.toml or Dockerfile",
        "download": "Download the packages for a computer that is offline",
        "clean": "Free the disk space that gpudoctor uses",
        "detach": "Remove gpudoctor's own files from an environment",
        "completion": "Complete commands with the Tab key",
    },
}
"""By heading: each command, with one short line about it."""

OPTION_GROUPS = {
    "gpudoctor install": {
        "Most used": ("--requirement", "--python", "--dry-run", "--yes", "--upgrade"),
        "Projects and notebooks": ("--editable", "--extra", "--group", "--system"),
        "Which build": (
            "--backend", "--nightly", "--from-source", "--allow-resets", "--allow-compile",
            "--allow-community-wheels",
        ),
        "The test on the GPU": ("--retry", "--no-verify", "--timeout"),
        "Where packages come from": ("--offline", "--find-links", "--mirror"),
        "A plan for another computer": ("--gpu", "--os", "--env", "--from"),
    },
}  # fmt: skip
"""By command and heading. The options that are not named here come last."""
