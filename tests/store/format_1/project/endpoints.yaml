# A run's key holds its URLs. So these never change, and the tests' simulator is their proxy.
models:
  m:
    suite: suite.yaml
    reference:
      base_url: http://models.invalid/reference/v1
    endpoints:
      staging:
        base_url: http://models.invalid/staging/v1
        api_key_env: STAGING_KEY
        headers: {x-team: serving}
        concurrency: 1
        price: {input: 1, output: 1}
