domain: heuristics
statement: >-
  Split the {{ n }} vertices of a weighted graph in two, maximizing the weight of the edges between the halves.
  split(weights) returns 0 or 1 for each vertex.
entry: split
direction: maximize
timeout: 60
tasks:
  max_cut_50: {params: {n: 50}, reference: 100}
  max_cut_120: {params: {n: 120}, reference: 500}
  max_cut_200: {params: {n: 200}, reference: 1300}
