domain: constructive search
statement: >-
  Choose as many cells of a {{ n }}x{{ n }} grid as possible so that no cell is equally far from two others.
  cells() returns their (row, column) pairs.
entry: cells
direction: maximize
timeout: 120
tasks:
  isosceles_free_16: {params: {n: 16}, reference: 28}
  isosceles_free_32: {params: {n: 32}, reference: 56}
  isosceles_free_64: {params: {n: 64}, reference: 112, best_known: 112}
