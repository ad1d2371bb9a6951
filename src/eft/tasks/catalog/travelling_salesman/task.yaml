domain: heuristics
statement: >-
  Find a short round trip through {{ n }} cities in the plane. tour(cities) returns the order of the visits.
entry: tour
direction: minimize
timeout: 60
tasks:
  salesman_40: {params: {n: 40}, reference: 5}
  salesman_100: {params: {n: 100}, reference: 8}
  salesman_250: {params: {n: 250}, reference: 12}
