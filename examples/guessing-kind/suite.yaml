name: guessing
evals:
  - {name: guessing, kind: guess-the-number, repeats: 10, options: {tasks: 20}}
