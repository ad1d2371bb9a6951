domain: systems
statement: >-
  Each row of a table becomes a prompt, its cells joined in order. Reorder the rows, and the cells within each row, to
  maximize the prefix hit rate: the share of characters in a row's longest prefix shared with an earlier row.
  Evolved().reorder(df, early_stop, row_stop, col_stop, col_merge, distinct_value_threshold) gets a DataFrame of
  strings and returns (df, anything). No cell may change, though each group in col_merge may be joined into
  one column. The score is 0.95 * hit rate + 0.05 * (1 - seconds / 12).
entry: reorder
ships: [adapter.py]
direction: maximize
timeout: 360
timed: true
data:
  key: llm_sql
  about: the five tables of SkyDiscover's benchmarks/ADRS/llm_sql
  patterns: [movies.csv, beer.csv, BIRD.csv, PDMX.csv, products.csv]
  hub: f20180301/adrs-data
tasks:
  llm_sql: {best_human: 0.692, best_known: 0.7341}
