# OpenEvolve's prompts and defaults, which the paper searches with.
mode: diff               # diff, rewrite, or mixed to alternate
templates: openevolve
islands: 5
top_programs: 3
diverse_programs: 2
migration_interval: 50
archive_size: 100        # seven parents in ten are drawn from this many of the best programs
max_code_length: 200000  # ours; OpenEvolve's 10,000 characters is below some starting programs
