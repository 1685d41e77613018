# The full Index, once a week. It can outlast a hosted runner's six hours, so it takes up to
# three parts, and each goes on where the last one stopped.
name: Accuracy index

on:
  schedule:
    - cron: "17 2 * * 6"
  workflow_dispatch:

permissions:
  contents: read

concurrency: eai-index

jobs:
  first:
    uses: ./.github/workflows/eai-index-part.yml
    # Have each deploy set this variable. A run is never resumed across builds.
    with: {build: "${{ vars.DEPLOYED_BUILD }}", part: 1}
    secrets: inherit

  second:
    needs: first
    if: needs.first.outputs.out_of_time == 'true'
    uses: ./.github/workflows/eai-index-part.yml
    with: {build: "${{ vars.DEPLOYED_BUILD }}", part: 2}
    secrets: inherit

  third:
    needs: second
    if: needs.second.outputs.out_of_time == 'true'
    uses: ./.github/workflows/eai-index-part.yml
    with: {build: "${{ vars.DEPLOYED_BUILD }}", part: 3, last: true}
    secrets: inherit
