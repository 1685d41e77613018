# yaml-language-server: $schema=../../pytest_eai/config/schemas/endpoints.schema.json
models:
  support-bot:
    suite: suite.yaml
    profile: profile.yaml
    reference:
      base_url: ${REFERENCE_URL}
      model: openai/gpt-oss-120b
      setup:
        gpu: 8x NVIDIA B200
        framework: SGLang 0.5.13.post1
        cuda: 13.0
    endpoints:
      # One deployment, measured twice: servers parse tool calls differently when they stream.
      streamed: &staging
        base_url: ${ENDPOINT_URL}
        model: gpt-oss-120b
        concurrency: 16
        price: {input: 0.15, output: 0.60}
      unstreamed:
        <<: *staging
        stream: false
        gate: false
        note: The same deployment, without streaming.
