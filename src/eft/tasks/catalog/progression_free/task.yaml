domain: constructive search
statement: >-
  Choose as many whole numbers below {{ n }} as possible so that none is the average of two others.
  numbers() returns them.
entry: numbers
direction: maximize
timeout: 120
tasks:
  progression_free_100: {params: {n: 100}, reference: 25}
  progression_free_300: {params: {n: 300}, reference: 50}
  progression_free_700: {params: {n: 700}, reference: 80}
