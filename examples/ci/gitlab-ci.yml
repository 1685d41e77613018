# A gate on each deploy, and the full Index in scheduled pipelines.
# Deploy to staging in the first stage, and promote the build in the last.
stages: [staging, accuracy, production]

.eai:
  stage: accuracy
  image: python:3.12
  variables:
    EAI_CACHE_DIR: $CI_PROJECT_DIR/.eai-cache
  before_script:
    - pip install "git+$EAI_GIT_URL"
  artifacts:
    when: always
    paths: [reports]
    reports:
      junit: reports/*.xml

.eai-data: &data
  key: eai-data
  paths: [.eai-cache]
  when: always

accuracy-gate:
  extends: .eai
  rules:
    - if: $CI_PIPELINE_SOURCE != "schedule" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  timeout: 3h
  cache: *data
  script:
    - >-
      pytest --eai-model="$EAI_MODEL" --eai-build="$CI_COMMIT_SHA" --eai-preflight
      --junitxml=reports/preflight.xml
    # Status 10 is undecided, as it is for an endpoint that gives no log-probabilities.
    # That is left to the quick gate, which must pass in any case.
    - >-
      pytest --eai-model="$EAI_MODEL" --eai-build="$CI_COMMIT_SHA" --eai-drift
      --junitxml=reports/drift.xml || [ $? -eq 10 ]
    - >-
      pytest --eai-model="$EAI_MODEL" --eai-build="$CI_COMMIT_SHA" --eai-quick --eai-margin=10
      -n 2 --eai-concurrency=64 --junitxml=reports/quick.xml --eai-html=reports/quick.html

accuracy-index:
  extends: .eai
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  resource_group: eai-index
  # Keep this within the runner's own limit, and the 170 minutes below within this.
  timeout: 3h
  cache:
    - *data
    - key: eai-store
      paths: [.eai]
      when: always
  # Only a job that ran out of time is retried. Retrying a verdict would void the gate.
  retry:
    max: 2
    exit_codes: 124
  script:
    # SIGTERM stops the run cleanly, in time to save the store, and `timeout` then gives 124.
    # Have each deploy set DEPLOYED_BUILD: a run is never resumed across builds.
    - >-
      timeout --foreground --kill-after=2m 170m
      pytest --eai-model="$EAI_MODEL" --eai-build="${DEPLOYED_BUILD:?}" --eai-resume
      --eai-margin=10 -n 2 --eai-concurrency=128 --junitxml=reports/index.xml
      --eai-json=reports/index.json --eai-html=reports/index.html
