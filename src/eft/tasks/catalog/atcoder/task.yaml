domain: heuristic contests
language: cpp
statement: |-
  Write a C++20 program that reads one case from stdin and answers on stdout, within 2 seconds and 1 GiB.
  {% if contest == "ahc039" -%}
  The input is N (5000), then N positions "x y" of mackerels and N of sardines, all from 0 to 100000. Print a net:
  the number of its vertices m (4 to 1000), then m distinct integer points "x y" within the same range. Its edges must
  be parallel to the axes, total at most 400000, and meet only their two neighbours, at the ends. A case scores
  max(0, mackerels - sardines + 1), counting fish inside the net or on it.
  {%- else -%}
  Maximize the number of apples after T turns. The input is "N L T K" (10 ids, 4 levels, 500 turns, 1 apple), the N
  yields A, then L rows of N costs C. Each machine (level i, id j) starts with count B = 1 and power P = 0. Each turn,
  print -1 to wait, or "i j" to pay C[i][j] * (P[i][j] + 1) apples, which you must have, and add 1 to P[i][j]. Then you
  gain the sum of A[j] * B[0][j] * P[0][j], and for i = 1, 2, 3 in turn B[i-1][j] gains B[i][j] * P[i][j].
  A case scores round(1e5 * log2(apples)).
  {%- endif %}
direction: maximize
timeout: 600
data:
  key: atcoder
  about: the contest's inputs, as in ALE-Bench's public_inputs_150
  patterns: ["{contest}*/*.txt"]
tasks:
  ahc039: {params: {contest: ahc039}, reference: 566997, best_human: 566997, best_known: 566997}
  ahc058: {params: {contest: ahc058}, reference: 847674723, best_human: 847674723, best_known: 848414228}
