domain: operations
statement: >-
  Keep a shop stocked for a year, minimizing the cost of holding goods, ordering them and losing sales. policy()
  returns the stock below which to order, and how much to order.
entry: policy
direction: minimize
timeout: 60
tasks:
  stock_keeping: {reference: 10}
