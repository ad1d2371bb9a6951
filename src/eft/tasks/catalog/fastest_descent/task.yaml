domain: engineering
statement: >-
  Shape a wire down which a bead slides from rest, to a point 4 across and 1 down, minimizing the time. depths()
  returns its depth at the 39 evenly spaced points between the ends.
entry: depths
direction: minimize
timeout: 60
tasks:
  fastest_descent: {reference: 1}
