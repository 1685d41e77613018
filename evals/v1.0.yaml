# The Endpoint Accuracy Index v1.0, on this project's own subsets of the three data sets.
name: v1.0
version: "1.0"
role: index
evals:
  - {name: bfcl, kind: bfcl, repeats: 3}       # 500 tasks
  - {name: hle, kind: hle, repeats: 10}        # 250 tasks
  - {name: aa-lcr, kind: aa-lcr, repeats: 10}  # 25 tasks
