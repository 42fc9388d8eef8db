name: Something went wrong
description: gpudoctor failed, gave a wrong answer, or installed something that does not work.
labels: [bug]
body:
  - type: textarea
    id: problem
    attributes:
      label: What happened?
      description: Say what you wanted to do, and what you expected. Any language is fine.
    validations:
      required: true
  - type: textarea
    id: output
    attributes:
      label: The command and its output
      description: >-
        Paste the command that you ran and all that it printed. If it names a log file, paste that too.
        Remove passwords and tokens first.
      render: text
    validations:
      required: true
  # No `render` here: the report is Markdown, and has code blocks of its own.
  - type: textarea
    id: report
    attributes:
      label: The output of `gpudoctor report`
      description: >-
        Run `gpudoctor report > report.md` in the same directory and environment. Open `report.md`, read it,
        and paste all of it here. It leaves out your user name, your computer's name and your credentials.
        If it hangs, add `--no-import`. If it fails, paste its error and the name of your card.
    validations:
      required: true
