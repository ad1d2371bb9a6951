domain: mathematics
statement: >-
  Place {{ n }} points on the unit sphere, maximizing the smallest distance between two of them.
  sphere_points() returns the points, which are then scaled to length 1.
entry: sphere_points
direction: maximize
timeout: 360
tasks:
  tammes_14: {params: {n: 14}}
  tammes_25: {params: {n: 25}, best_known: 0.710776}
  tammes_32: {params: {n: 32}, best_known: 0.642469}
  tammes_50: {params: {n: 50}, best_known: 0.513472}
