# yaml-language-server: $schema=../../pytest_eai/config/schemas/profile.schema.json
extends: gpt-oss-120b
temperature: 0.7 # as in production
max_output_tokens: 16384
