# Gates one deploy: preflight, token drift, then the quick gate. Call it from the workflow that
# deploys to staging, and make the job that promotes the build need it:
#
#   accuracy:
#     needs: staging
#     uses: ./.github/workflows/eai-gate.yml
#     with: {build: "${{ github.sha }}"}
#     secrets: inherit
name: Accuracy gate

on:
  workflow_call:
    inputs:
      build: {description: Names the deploy under test, type: string, required: true}
  workflow_dispatch:
    inputs:
      build: {description: Names the deploy under test, type: string, required: true}

permissions:
  contents: read

env:
  EAI_CACHE_DIR: ${{ github.workspace }}/.eai-cache
  BUILD: ${{ inputs.build }}
  MODEL: ${{ vars.EAI_MODEL }}
  ENDPOINT_URL: ${{ vars.ENDPOINT_URL }}
  ENDPOINT_KEY: ${{ secrets.ENDPOINT_KEY }}
  OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
  HF_TOKEN: ${{ secrets.HF_TOKEN }}

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - name: Install pytest-eai
        env:
          EAI_GIT_URL: ${{ vars.EAI_GIT_URL }}
        run: pip install "git+$EAI_GIT_URL"

      - name: Preflight
        run: >-
          pytest --eai-model="$MODEL" --eai-build="$BUILD" --eai-preflight
          --junitxml=reports/preflight.xml

      - name: Token drift
        # Status 10 is undecided, as it is for an endpoint that gives no log-probabilities.
        # That is left to the quick gate, which must pass in any case.
        run: >-
          pytest --eai-model="$MODEL" --eai-build="$BUILD" --eai-drift
          --junitxml=reports/drift.xml || [ $? -eq 10 ]

      - name: Restore the data sets
        uses: actions/cache@v4
        with:
          path: .eai-cache
          key: eai-data-${{ hashFiles('endpoints.yaml') }}
          restore-keys: eai-data-

      - name: Quick gate
        run: >-
          pytest --eai-model="$MODEL" --eai-build="$BUILD" --eai-quick --eai-margin=10
          -n 2 --eai-concurrency=64 --junitxml=reports/quick.xml
          --eai-html=reports/quick.html --eai-markdown="$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: accuracy-gate, path: reports}
