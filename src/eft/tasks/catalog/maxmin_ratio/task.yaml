domain: mathematics
statement: >-
  Place {{ n }} points in {{ dimensions }} dimensions, minimizing the squared ratio of the largest distance to
  the smallest. construct() returns the points.
entry: construct
direction: minimize
timeout: 360
tasks:
  maxmin_ratio_2d_10: {params: {n: 10, dimensions: 2}, reference: 8}
  maxmin_ratio_2d_16: {params: {n: 16, dimensions: 2}, reference: 12.889266, best_known: 12.889266}
  maxmin_ratio_3d_14: {params: {n: 14, dimensions: 3}, reference: 4.16585, best_known: 4.16585}
  maxmin_ratio_3d_20: {params: {n: 20, dimensions: 3}, reference: 7}
