# What a report's words mean. The page and report.md both end with these.
always:
  ↑ and ↓: Higher is better, and lower is better.
  seed: >-
    One repetition of a search. An interval is over the seeds, on these very tasks. It includes the noise of training only
    for a run that pools several trainings.
  alike: Every search gave the same value. A few seeds that agree do not show that all would.
  Imp, NC, Reg: A valid child that improved on its parent, made no change to its score, or regressed.
  invalid: An attempt that gave no working program.
  synthesis: An edit that changes the program's structure.
  parametric: An edit that changes only numbers.
  rollback: An edit that returns to an earlier program of the search.
  retest: An edit that changes nothing but comments and layout.
  terms: Everything but the model that can change a run's results. A verdict needs equal ones.
comparisons:
  gain: The difference from the base's mean as a share of that mean, signed so that more is better.
  normalised gain: >-
    The difference as a share of the way from the starting program to the record, or where there is none, to the best value here.
  IQM: The interquartile mean, which is the mean over the middle half of the tasks.
  P(improvement): The chance that a search beats one of the base's on a random task. A tie counts half, so 0.5 is level.
  verdict: >-
    A two-sided test at 5%, corrected for the number of runs compared. To settle it, or to see a gain, is to pass that test
    about four times in five.
searches:
  human, record: The best value that a person is known to have reached, and the best known of all.
policies:
  training return: The mean on the episodes that the agent paid for and saw.
  validation return: The mean on 16 hidden episodes. The submission with the best is chosen.
  held-out return: The chosen policy's mean on 32 further hidden episodes. This is its score.
  rank score: 1 for the best agent on an environment and 0 for the worst, in even steps, averaged over the environments.
