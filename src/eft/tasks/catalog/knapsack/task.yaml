domain: heuristics
statement: >-
  Choose among {{ n }} items, each using {{ resources }} resources, to maximize the total profit within every
  capacity. choose(profit, cost, capacity) returns the chosen items' indexes.
entry: choose
direction: maximize
timeout: 60
tasks:
  knapsack_60: {params: {n: 60, resources: 3}, reference: 20}
  knapsack_150: {params: {n: 150, resources: 5}, reference: 50}
  knapsack_400: {params: {n: 400, resources: 8}, reference: 120}
