domain: mathematics
statement: >-
  Hadamard's maximal determinant: find a 29x29 matrix of +1 and -1 with the largest absolute determinant.
  run_code() returns the matrix.
entry: run_code
direction: maximize
timeout: 350
tasks:
  hadamard_29: {best_human: 0.935673, best_known: 0.935673}
