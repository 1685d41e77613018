# One part of the full Index, for eai-index.yml.
name: Accuracy index, one part

on:
  workflow_call:
    inputs:
      build: {type: string, required: true}
      part: {type: number, required: true}
      last: {type: boolean, default: false}
    outputs:
      out_of_time:
        value: ${{ jobs.measure.outputs.out_of_time }}

env:
  EAI_CACHE_DIR: ${{ github.workspace }}/.eai-cache
  BUILD: ${{ inputs.build }}
  MODEL: ${{ vars.EAI_MODEL }}
  PRODUCTION_URL: ${{ vars.PRODUCTION_URL }}
  PRODUCTION_KEY: ${{ secrets.PRODUCTION_KEY }}
  OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
  HF_TOKEN: ${{ secrets.HF_TOKEN }}
  STORE_KEY: eai-store-${{ github.run_id }}-${{ github.run_attempt }}-${{ inputs.part }}

jobs:
  measure:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    outputs:
      out_of_time: ${{ steps.index.outputs.out_of_time }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with: {python-version: "3.12"}
      - name: Install pytest-eai
        env:
          EAI_GIT_URL: ${{ vars.EAI_GIT_URL }}
        run: pip install "git+$EAI_GIT_URL"

      - name: Restore the data sets
        uses: actions/cache@v5
        with:
          path: .eai-cache
          key: eai-data-${{ hashFiles('endpoints.yaml') }}
          restore-keys: eai-data-

      - name: Restore the newest store
        uses: actions/cache/restore@v5
        with:
          path: .eai
          key: ${{ env.STORE_KEY }}
          restore-keys: eai-store-

      - name: Measure
        id: index
        env:
          LAST: ${{ inputs.last }}
        # SIGTERM stops the run cleanly, in time to save the store, and `timeout` then gives 124.
        # With nothing to resume, --eai-resume starts afresh.
        run: |
          status=0
          timeout --foreground --kill-after=2m 330m \
            pytest --eai-model="$MODEL" --eai-build="${BUILD:?}" --eai-resume --eai-margin=10 \
            -n 2 --eai-concurrency=64 --junitxml=reports/index.xml \
            --eai-json=reports/index.json --eai-html=reports/index.html \
            --eai-markdown="$GITHUB_STEP_SUMMARY" || status=$?
          if [ "$status" -eq 124 ] && [ "$LAST" != true ]; then
            echo "out_of_time=true" >> "$GITHUB_OUTPUT"
            exit 0
          fi
          exit "$status"

      - name: Save the store
        if: always()
        uses: actions/cache/save@v5
        with:
          path: .eai
          key: ${{ env.STORE_KEY }}

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: accuracy-index-${{ inputs.part }}
          path: reports
