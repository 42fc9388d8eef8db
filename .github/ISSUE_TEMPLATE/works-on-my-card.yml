name: It works on my card
description: Tell us what trained on your GPU. That helps everyone who has the same card.
title: "Works on: "
labels: [hardware]
body:
  - type: input
    id: card
    attributes:
      label: Your card
      placeholder: Radeon RX 6700 XT
    validations:
      required: true
  - type: checkboxes
    id: worked
    attributes:
      label: What worked?
      options:
        - label: "`gpudoctor install`"
        - label: "`gpudoctor check --deep`"
        - label: "`gpudoctor bench`"
        - label: My own script or application
  - type: textarea
    id: steps
    attributes:
      label: Did you have to do anything by hand?
      description: For example, set a variable, install a driver or choose a build. Also say what you ran, and for how long.
  # No `render` here: the report is Markdown, and has code blocks of its own.
  - type: textarea
    id: report
    attributes:
      label: The output of `gpudoctor report`
      description: >-
        Run `gpudoctor bench` if you can, and then `gpudoctor report > report.md`, in the environment that works.
        Open `report.md`, read it, and paste all of it here. It leaves out your user name, your computer's name
        and your credentials.
    validations:
      required: true
  - type: checkboxes
    id: permission
    attributes:
      label: May we keep your report?
      options:
        - label: You may add my report to the project's public tests, under its MIT license.
