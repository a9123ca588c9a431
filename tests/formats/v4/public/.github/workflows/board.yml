# `emma board init` writes this file again, unless it has been edited.
name: board

on:
  pull_request:
  push:
  workflow_dispatch:

permissions: {}

env:
  EMMA: ""

jobs:
  check:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    steps:
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # Before the checkout, so that no file of the repository can take part. Scoring needs no torch.
      - name: Install
        run: |
          if [ -z "$EMMA" ]; then
            echo "::error::EMMA's source is not known. Run 'emma board init . --install git+https://HOST/emma@COMMIT' in a clone, and push the result."
            exit 1
          fi
          pip install --no-deps "$EMMA"
          pip install 'click>=8.2' 'cryptography>=42' 'duckdb>=1.4' 'filelock>=3.12' 'h5py>=3.11' 'Jinja2>=3.1' 'loky>=3.5' 'matplotlib>=3.8.4' 'numpy>=2.0.1' 'platformdirs>=4' 'pooch>=1.8' 'pyarrow>=21' 'pydantic>=2.11.10' 'rfc8785>=0.1.4' 'rich>=13' 'ruamel.yaml>=0.18' 'sacrebleu>=2.4' 'safetensors>=0.4' 'scipy>=1.17.1' 'sigmf>=1.14' 'soundfile>=0.12.1' 'tabulate>=0.9' 'threadpoolctl>=3.5'

      # This is the pull request merged into its base, which is the first parent.
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2
          persist-credentials: false
      - name: Check
        # The log quotes a submitter's text, which the runner must not read as commands.
        run: |
          echo "::stop-commands::$(openssl rand -hex 16)"
          emma board check . --since 'HEAD^1'

  update:
    if: github.event_name != 'pull_request' && github.ref == format('refs/heads/{0}', github.event.repository.default_branch)
    runs-on: ubuntu-latest
    timeout-minutes: 60
    concurrency: board
    permissions:
      contents: write
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # Before the checkout, so that no file of the repository can take part. Scoring needs no torch.
      - name: Install
        run: |
          if [ -z "$EMMA" ]; then
            echo "::error::EMMA's source is not known. Run 'emma board init . --install git+https://HOST/emma@COMMIT' in a clone, and push the result."
            exit 1
          fi
          pip install --no-deps "$EMMA"
          pip install 'click>=8.2' 'cryptography>=42' 'duckdb>=1.4' 'filelock>=3.12' 'h5py>=3.11' 'Jinja2>=3.1' 'loky>=3.5' 'matplotlib>=3.8.4' 'numpy>=2.0.1' 'platformdirs>=4' 'pooch>=1.8' 'pyarrow>=21' 'pydantic>=2.11.10' 'rfc8785>=0.1.4' 'rich>=13' 'ruamel.yaml>=0.18' 'sacrebleu>=2.4' 'safetensors>=0.4' 'scipy>=1.17.1' 'sigmf>=1.14' 'soundfile>=0.12.1' 'tabulate>=0.9' 'threadpoolctl>=3.5'

      # The branch's newest commit, since an earlier run may have added to the ledger while this one waited.
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.ref }}
      - name: Update
        id: update
        run: |
          token=$(openssl rand -hex 16)
          echo "::stop-commands::$token"
          emma board update . 2>&1
          echo "::$token::"
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site
      - id: deploy
        uses: actions/deploy-pages@v5
      # Last, so that a protected branch does not keep the site from being published.
      - name: Commit
        if: ${{ !cancelled() && steps.update.outcome == 'success' }}
        run: |
          git config user.name 'github-actions[bot]'
          git config user.email '41898282+github-actions[bot]@users.noreply.github.com'
          git add --all
          if ! git diff --cached --quiet; then
            git commit --quiet --message 'Score the inbox'
            git pull --quiet --rebase
            if ! git push --quiet; then
              echo "::error::The ledger was not pushed. If the branch is protected, a steward runs 'emma board update .' in a clone, and commits and pushes the result."
              exit 1
            fi
          fi
