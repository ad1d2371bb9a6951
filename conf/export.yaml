checkpoint: ???          # a run's model/ or checkpoint-N/ folder, or an adapter of test-time RL
out: ???
base: null               # by default the weights that training started from
push_to_hub: null        # a repository, such as you/Finch-9B
private: true
