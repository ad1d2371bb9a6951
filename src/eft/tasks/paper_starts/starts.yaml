# What `start=paper` gives each held-out task. The package is open-galapagos.
#
# folder:    the package's folder, whose card has the statement and whose starting program is taken
# program:   a file here, in place of that program
# statement: ours, for a task that the package lacks; by default the one in task.yaml
# modules:   files of the package's folder that its program imports
# omit:      a regular expression for the part of the card's statement that is about the package's own evaluator
# quotes:    a file of the task's data that the card quotes. If the user's copy differs, task.yaml's statement stands
# note:      added to the statement, where our verifier asks for something else. A Jinja template over the params
# slow:      the program takes minutes, so the card's time limit holds in place of the one in task.yaml

circle_packing_26: {folder: circle_packing}

# The package's programs for these three are random searches in NumPy, and start far from the paper's values.
# Ours have the method and the settings of the SkyDiscover programs that give those values.
erdos_min_overlap: {folder: erdos_min_overlap, program: erdos_min_overlap.py.txt}
first_autocorr_ineq: {folder: first_autocorr_ineq, program: first_autocorr_ineq.py.txt}
second_autocorr_ineq: {folder: second_autocorr_ineq, program: second_autocorr_ineq.py.txt}

hadamard_29:
  program: hadamard_29.py.txt
  statement: >-
    Hadamard's maximal determinant problem: find a 29x29 matrix whose entries are all +1 or -1, with as large an
    absolute determinant as you can. run_code() returns the matrix, within 350 seconds. Its determinant is recomputed
    exactly, and the score is that over the upper bound 342 * 7^12 * 2^28. The best known matrix scores 320/342.

prism:
  folder: adrs_prism
  note: All 50 cases together must finish within 360 seconds.

txn_scheduling: {folder: adrs_txn_scheduling, modules: [txn_simulator.py]}

eplb: {folder: adrs_eplb, omit: "EXTERNAL:.*"}

llm_sql:
  folder: adrs_llm_sql
  modules: [solver.py, utils.py]
  slow: true
  note: >-
    How it is scored here: every cell of `df` is a string, and no cell may change, though each group in `col_merge`
    may be joined into one column. The hit rate is the share of characters in each row's longest prefix shared with
    any earlier row, a row being its cells joined in order.

ahc039: {folder: ahc039, omit: "EXTERNAL:.*"}
ahc058: {program: ahc058.cpp.txt}

frontier_cs_263:
  <<: &frontier_cs
    omit: "; it is scored by the official.*?(?=\\. combined_score)|; scoreUnbounded[^)]*|EXTERNAL:.*?(?=Limits:)"
    quotes: statement.txt
  folder: frontiercs_problem_263
  note: The test inputs have no line with `L_ref`, whatever the sample shows.
frontier_cs_301: {<<: *frontier_cs, folder: frontiercs_problem_301}
frontier_cs_302: {<<: *frontier_cs, folder: frontiercs_problem_302}
frontier_cs_303: {<<: *frontier_cs, folder: frontiercs_problem_303}
frontier_cs_304: {<<: *frontier_cs, folder: frontiercs_problem_304}
frontier_cs_305: {<<: *frontier_cs, folder: frontiercs_problem_305}

affine_transform_2d:
  <<: &algotune
    omit: "Scoring \\(deterministic.*?(?=--- Original)"
    note: >-
      How run_solver(problem) is scored here, which holds wherever the description above differs. {{ about }}
      The score is its median speed-up over the reference implementation, on fresh problems. A wrong result makes it invalid.
  folder: algotune_affine_transform_2d
convolve2d_full_fill: {<<: *algotune, folder: algotune_convolve2d_full_fill}
polynomial_real: {<<: *algotune, folder: algotune_polynomial_real}
psd_cone_projection: {<<: *algotune, folder: algotune_psd_cone_projection}
fft_convolution: {<<: *algotune, folder: algotune_fft_convolution}
