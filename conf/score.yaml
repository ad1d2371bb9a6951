defaults:
  - _tasks
  - _sandbox
  - _self_

task: ???                # a task's name or folder
program: null            # a file; by default the task's starting program
