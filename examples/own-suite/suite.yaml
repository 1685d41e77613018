# yaml-language-server: $schema=../../pytest_eai/config/schemas/suite.schema.json
name: support-traffic
version: "1.10"
evals:
  - name: tools
    kind: tool-calls
    file: tools.jsonl
    repeats: 20
  - name: facts
    kind: exact-answer
    file: facts.jsonl
    repeats: 20
    weight: 2
