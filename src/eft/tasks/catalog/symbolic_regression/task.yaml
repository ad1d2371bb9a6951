domain: symbolic regression
statement: >-
  Find the law behind noisy measurements of {{ about }}. predict(x, y, x_new) returns y at x_new, which reaches
  beyond the measured range. The score is log10(1 + 1 / normalized squared error).
entry: predict
direction: maximize
timeout: 90
tasks:
  regression_damped_spring: {params: {law: damped_spring, about: a damped spring's position over time}}
  regression_resonance: {params: {law: resonance, about: a driven oscillator's amplitude by frequency}}
  regression_black_body: {params: {law: black_body, about: a hot body's radiance by frequency}}
  regression_falling_speed: {params: {law: falling_speed, about: a falling body's speed under drag}}
  regression_logistic: {params: {law: logistic, about: a population with limited food}}
  regression_tumour: {params: {law: tumour, about: a tumour's volume over time}}
  regression_enzyme: {params: {law: enzyme, about: an enzyme's rate by substrate concentration}}
  regression_drug_level: {params: {law: drug_level, about: a drug's level in the blood over time}}
  regression_reaction_rate: {params: {law: reaction_rate, about: a reaction's rate by temperature}}
  regression_dimerisation: {params: {law: dimerisation, about: a monomer's concentration over time}}
