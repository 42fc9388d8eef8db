# Checked with actionlint, but not yet run on GitHub.
name: Verify the database

on:
  schedule:
    - cron: "17 5 * * 1" # Mondays
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash # with pipefail, so that `tee` does not hide the exit status

jobs:
  verify:
    name: Compare the data with the indexes
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install .

      # It fails if an index contradicts the data. Newer releases are only listed.
      - run: gpudoctor db verify | tee verify.txt

      - name: Show the result on the run's page
        if: ${{ !cancelled() && hashFiles('verify.txt') != '' }}
        run: sed 's/^/    /' verify.txt >> "$GITHUB_STEP_SUMMARY"
