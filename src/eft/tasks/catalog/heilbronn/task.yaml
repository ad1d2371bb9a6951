domain: mathematics
statement: >-
  Place {{ n }} points
  {% if region == "triangle" %}in the triangle (0, 0), (1, 0), (0.5, sqrt(3) / 2){% else %}in the plane{% endif %},
  maximizing the smallest area of any three, relative to the area of
  {% if region == "triangle" %}the triangle{% else %}their convex hull{% endif %}. place() returns the points.
entry: place
direction: maximize
timeout: 360
tasks:
  heilbronn_triangle_8: {params: {n: 8, region: triangle}, reference: 0.05}
  heilbronn_triangle_11: {params: {n: 11, region: triangle}, reference: 0.0365, best_known: 0.0365299}
  heilbronn_convex_9: {params: {n: 9, region: hull}, reference: 0.05}
  heilbronn_convex_13: {params: {n: 13, region: hull}, reference: 0.0309, best_known: 0.0309369}
  heilbronn_convex_14: {params: {n: 14, region: hull}, reference: 0.0278, best_known: 0.0278356}
