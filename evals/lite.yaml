# A smoke check of the Index's three skills, with no download and no judge. It is not the Index.
name: lite
version: "1"
role: smoke
evals:
  - {name: tools, kind: lite-tools, repeats: 5, options: {seed: 1, tasks: 36}}
  - {name: reasoning, kind: lite-reasoning, repeats: 5, options: {seed: 1, tasks: 30}}
  - {name: recall, kind: lite-recall, repeats: 5, options: {seed: 1, tasks: 24}}
