# yaml-language-server: $schema=pytest_eai/config/schemas/endpoints.schema.json
#
# The three models that the Index covers. Each picks the shipped profile of its name.
#
#   export REFERENCE_URL=... ENDPOINT_URL=...
#   pytest --eai-model=deepseek-v4-pro -n 32
#
# REFERENCE_MODEL and ENDPOINT_MODEL change the served names. To send a key, uncomment
# api_key_env. Describe your reference under `setup`, which every report shows.
# docs/configuration.md has every key.
models:
  deepseek-v4-pro:
    reference:
      base_url: ${REFERENCE_URL}
      model: ${REFERENCE_MODEL:-deepseek-ai/DeepSeek-V4-Pro}
    endpoints:
      candidate:
        base_url: ${ENDPOINT_URL}
        model: ${ENDPOINT_MODEL:-deepseek-v4-pro}
        # api_key_env: ENDPOINT_KEY

  glm-5.2:
    reference:
      base_url: ${REFERENCE_URL}
      model: ${REFERENCE_MODEL:-zai-org/GLM-5.2-FP8}
    endpoints:
      candidate:
        base_url: ${ENDPOINT_URL}
        model: ${ENDPOINT_MODEL:-glm-5.2}
        # api_key_env: ENDPOINT_KEY

  gpt-oss-120b:
    reference:
      base_url: ${REFERENCE_URL}
      model: ${REFERENCE_MODEL:-openai/gpt-oss-120b}
    endpoints:
      candidate:
        base_url: ${ENDPOINT_URL}
        model: ${ENDPOINT_MODEL:-gpt-oss-120b}
        # api_key_env: ENDPOINT_KEY

# With no `judge`, gpt-5.6-luna at OpenAI grades HLE and AA-LCR, if OPENAI_API_KEY is set.
# judge: {base_url: "${JUDGE_URL}", model: gpt-5.6-luna, api_key_env: JUDGE_KEY}
