wandb: null              # on if you are logged in
tokens_per_second: 2500  # for a dry run's hours: reply tokens of all requests together; ours, as a guess at one GPU and 9B
