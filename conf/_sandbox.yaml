sandbox:
  confine: true          # false runs model-written code with your own access
  timeout: null          # seconds per candidate; by default the task's own limit
  memory_gb: 4
  processes: 32
  workers: null          # candidates at once, on each node if there is a cluster; by default one per core
  readable: []           # further files and folders that candidates and evaluators may read
  environment: []        # names of your environment variables to pass on to them; the values are not recorded
  gpu: false             # let tasks that need a GPU use this machine's
  cluster: null          # HOST:PORT of a Ray cluster's head; candidates then run on its nodes
