# @package _global_
about: The scaling curve of ${values.model} over the number of training tasks.
out: outputs/${values.model}-scaling
values:
  model: qwen3.5-9b
  data: collection=finch
  tasks: paper
  # The paper's last point is all of its 355 tasks. The public data, less held-out tasks, has another total.
  num_tasks: [15, 187, 355]
steps:
  data: prepare $data
  sweep: sweep model=$model data=$out/data num_tasks=$num_tasks tasks=$tasks
