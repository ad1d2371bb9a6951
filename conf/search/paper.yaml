# OpenEvolve's prompts and defaults, which the paper searches with.
mode: null               # diff, rewrite, or mixed to alternate; by default diff, unless a task's folder asks for rewrites
templates: null          # openevolve, short, or a folder; by default a task folder's own, or else openevolve
top_programs: 3          # shown in a prompt, from the best
diverse_programs: 2      # shown besides
max_code_length: 200000  # ours; OpenEvolve's 10,000 characters is below some starting programs

choose: islands          # the way to choose parents: islands, independent, greedy, puct, or a Python file
at_once: null            # attempts of one search in flight; by default one per island, or else one
turns: 1                 # of one conversation; see search=conversation
islands: 5
migration_interval: 50
archive_size: 100        # seven parents in ten are drawn from this many of the best programs
