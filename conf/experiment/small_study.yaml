# @package _global_
about: >-
  Six recipes at equal training tokens, with a model that two cores can train and with scripts as teachers.
  This is a toy's evidence about a 9B model.
out: outputs/study
cpu_lanes: 2
values:
  model: smollm2-135m
  training_tasks: training
  tasks: study
  talk: search=conversation search.templates=short start=short
  # The single-turn model is judged on the parents that a conversation would have, so that only the model differs.
  single: search=greedy search.templates=short start=short search.top_programs=1 search.diverse_programs=0
  # These three families are the validation tasks. Settings were tried on them alone.
  data: rename_variables=true validation_share=0 "hold_out=['quadrature_*','tammes_*','salesman_*']"
  imp: '"where=outcome == ''imp''"'
  # Every model trains on 250,000 tokens. Three recipes share the first four fifths, and differ in the last.
  sft: batch_size=8 trainer.learning_rate=1.5e-4 trainer.warmup_steps=0.05 wandb=false
  whole: token_budget=250000
  first: token_budget=200000
  last: token_budget=50000
  rl: prompts=2 rollouts=8 max_new_tokens=48 learning_rate=4e-4 reward.regression=0.05 wandb=false
  probe: parents=$out/parents prompts=48 samples=2 max_new_tokens=48 generation_batch=48
  search: iterations=20 seeds=3 max_new_tokens=48 generation_batch=24 wandb=false
steps:
  logs/talk: collect tasks=$training_tasks $talk iterations=10 seeds=16 wandb=false
  logs/single: collect tasks=$training_tasks search=short iterations=10 seeds=7 wandb=false
  logs/rule: collect tasks=$training_tasks $talk scripted=rule iterations=10 seeds=8 wandb=false
  data/talk: prepare sources=$out/logs/talk $data sft_labels=[imp,nc,reg,broken] kto_negatives=[reg,broken]
  data/single: prepare sources=$out/logs/single $data
  data/rule: prepare sources=$out/logs/rule $data

  train/start-0: sft model=$model data=$out/data/talk $imp $sft $first seed=0
  train/rl-0: rl model=$model model.path=$out/train/start-0/model parents=$out/logs/talk $rl $last seed=0
  train/start-1: sft model=$model data=$out/data/talk $imp $sft $first seed=1
  train/paper-0: sft model=$model data=$out/data/single $sft $whole seed=0
  train/paper-1: sft model=$model data=$out/data/single $sft $whole seed=1
  # A conversation has three times as many turns as Imp turns, so this batch makes steps of about the same size.
  train/control: sft model=$model data=$out/data/talk $sft $whole batch_size=24
  train/rule: sft model=$model data=$out/data/rule $sft $whole
  train/rl-1: rl model=$model model.path=$out/train/start-1/model parents=$out/logs/talk $rl $last seed=1
  train/kto: >-
    kto model=$model model.path=$out/train/start-0/model data=$out/data/talk $last batch_size=16 kl_pairs=2
    trainer.learning_rate=2e-5 trainer.beta=0.3 wandb=false
  train/imp-0: >-
    sft model=$model model.path=$out/train/start-0/model data=$out/data/talk $imp $sft $last
    trainer.learning_rate=5e-5 seed=2
  train/imp-1: >-
    sft model=$model model.path=$out/train/start-1/model data=$out/data/talk $imp $sft $last
    trainer.learning_rate=5e-5 seed=3

  parents: collect tasks=$tasks $talk iterations=20 seeds=3 wandb=false
  # A script costs little, so the teacher gets more samples here, and both scripts get more seeds below.
  probe/teacher: probe $probe scripted=true samples=8
  probe/rule-teacher: probe $probe scripted=rule
  probe/paper-0: probe $probe model.path=$out/train/paper-0/model search=short
  probe/paper-1: probe $probe model.path=$out/train/paper-1/model search=short
  probe/control: probe $probe model.path=$out/train/control/model
  probe/imp-0: probe $probe model.path=$out/train/imp-0/model
  probe/imp-1: probe $probe model.path=$out/train/imp-1/model
  probe/kto: probe $probe model.path=$out/train/kto/model
  probe/rl-0: probe $probe model.path=$out/train/rl-0/model
  probe/rl-1: probe $probe model.path=$out/train/rl-1/model
  probe/rule-student: probe $probe model.path=$out/train/rule/model

  search/teacher: eval tasks=$tasks $talk $search scripted=true seeds=10
  search/rule-teacher: eval tasks=$tasks $talk $search scripted=rule seeds=10
  search/paper-0: eval tasks=$tasks $single $search model.path=$out/train/paper-0/model
  search/paper-1: eval tasks=$tasks $single $search model.path=$out/train/paper-1/model
  search/control: eval tasks=$tasks $talk $search model.path=$out/train/control/model
  search/imp-0: eval tasks=$tasks $talk $search model.path=$out/train/imp-0/model
  search/imp-1: eval tasks=$tasks $talk $search model.path=$out/train/imp-1/model
  search/kto: eval tasks=$tasks $talk $search model.path=$out/train/kto/model
  search/rl-0: eval tasks=$tasks $talk $search model.path=$out/train/rl-0/model
  search/rl-1: eval tasks=$tasks $talk $search model.path=$out/train/rl-1/model
  search/rule-student: eval tasks=$tasks $talk $search model.path=$out/train/rule/model

  report/pooled-probes: >-
    report compare=[search,samples] labels=[teacher,paper,control,imp,kto,rl,rule-student,rule-teacher]
    runs=[$out/probe/teacher,$out/probe/paper-*,$out/probe/control,$out/probe/imp-*,$out/probe/kto,$out/probe/rl-*,$out/probe/rule-student,$out/probe/rule-teacher]
  report/curves: >-
    report compare=[search]
    runs=[$out/search/teacher,$out/search/paper-0,$out/search/control,$out/search/imp-0,$out/search/kto,$out/search/rl-0,$out/search/rule-student,$out/search/rule-teacher]
  report/probes: >-
    report compare=[search,samples]
    runs=[$out/probe/teacher,$out/probe/paper-0,$out/probe/paper-1,$out/probe/control,$out/probe/imp-0,$out/probe/imp-1,$out/probe/kto,$out/probe/rl-0,$out/probe/rl-1,$out/probe/rule-student,$out/probe/rule-teacher]
  report/searches: >-
    report compare=[search]
    runs=[$out/search/teacher,$out/search/paper-0,$out/search/paper-1,$out/search/control,$out/search/imp-0,$out/search/imp-1,$out/search/kto,$out/search/rl-0,$out/search/rl-1,$out/search/rule-student,$out/search/rule-teacher]
