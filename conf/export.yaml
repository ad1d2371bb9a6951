checkpoint: ???          # the model/ folder of an SFT or KTO run
out: ???
base: null               # by default the weights that training started from
push_to_hub: null        # a repository, such as you/Finch-9B
private: true
