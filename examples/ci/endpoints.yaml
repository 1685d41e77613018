# What the scheduled Index expects at the root of your repository. The gate needs no file.
models:
  glm-5.2:
    suite: v1.0
    reference: references/glm-5.2.json
    endpoints:
      production:
        base_url: ${PRODUCTION_URL}
        api_key_env: PRODUCTION_KEY
