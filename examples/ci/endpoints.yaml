# What the workflows expect at the root of your repository. The quick gate needs a saved reference.
models:
  glm-5.2:
    suite: v1.0
    reference: references/glm-5.2.json
    endpoints:
      staging:
        base_url: ${ENDPOINT_URL}
        api_key_env: ENDPOINT_KEY
