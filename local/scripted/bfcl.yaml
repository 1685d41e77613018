# A few of the Index's BFCL tasks. The multi-turn ones are tool loops.
name: bfcl-sample
version: "1"
evals:
  - name: bfcl
    kind: bfcl
    repeats: 2
    options:
      quotas:
        multi_turn_base: 2
        multi_turn_miss_func: 1
        multi_turn_miss_param: 1
        multi_turn_long_context: 1
        parallel: 2
        simple_python: 2
        live_multiple: 2
        irrelevance: 1
