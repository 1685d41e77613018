# The Endpoint Accuracy Index v1.1, on this project's own subsets of the three data sets.
name: v1.1
version: "1.1"
role: index
evals:
  - {name: bfcl, kind: bfcl, repeats: 3}       # 500 tasks
  - {name: hle, kind: hle, repeats: 10}        # 250 tasks
  - {name: aa-lcr, kind: aa-lcr, repeats: 25}  # 25 tasks
