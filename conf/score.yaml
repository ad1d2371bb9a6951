task: ???                # a task's name or folder
program: null            # a file; by default the task's starting program
sandbox:
  confine: true
  timeout: null          # seconds; by default the task's own limit
  memory_gb: 4
  processes: 32
