sandbox:
  confine: true          # false runs model-written code with your own access
  timeout: null          # seconds per candidate; by default the task's own limit
  memory_gb: 4
  processes: 32
  workers: null          # candidates at once; by default one per core
