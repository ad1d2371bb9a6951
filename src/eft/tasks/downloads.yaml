# Where `eft tasks download=true` gets each key of task_data. docs/task-data.md says how the pins were chosen.
eplb:
  hub: abmfy/eplb-openevolve
  revision: 071910dada7ce35e8b9b89b64ec1295f1b64590b
  files:
    expert-load.json: {size: 234047730, sha256: d93580b3cb3e404a60237fa708271b360229a0c6fdfdd924a8ec4fdb440b71ad}
llm_sql:
  hub: f20180301/adrs-data
  revision: main  # no commit is known to us; the checksums are the pin
  files:
    llm_sql/datasets/BIRD.csv: {size: 33923105, sha256: 2abc187b259c8aa0bf43acb0a4252b957a353af88b3842a622cbab845876b485}
    llm_sql/datasets/PDMX.csv: {size: 7444742, sha256: 975c70d830ec04bcea184103062e5fedec19e32ef5fc50bced223d5622eefd61}
    llm_sql/datasets/beer.csv: {size: 2527772, sha256: 4682ba58e198962b26725c3d7a67f7ac53118c183c771d3ad3d8db21c80581c3}
    llm_sql/datasets/movies.csv: {size: 9426372, sha256: 959ea9a5fce0be9cd5f4527d5e1e5da99c8ead9a598ac5a13554d754f79b3541}
    llm_sql/datasets/products.csv: {size: 16109071, sha256: 465d51b3e9f88eda523454a45effe5ed33ef0e3078e6033ee1f9faa74954967b}
llm_srbench:
  hub: nnheui/llm-srbench
  revision: 4f22d48100d94125d3af1e7bd40897fcc7f9597d
  files:
    lsr_bench_data.hdf5: {size: 239063948, sha256: 28280168829ab788ee730d6843595140388af6ef826bbccbd18bb3e8fae42f94}
atcoder:
  git: https://github.com/test-time-training/discover
  commit: 96df74ffa7c4de04fb0be1c2ac332c7455fb4010
  under: ale_bench/cache/public_inputs_150
  per_task: "{contest}_inputs"
frontier_cs:
  git: https://github.com/FrontierCS/Frontier-CS
  commit: ac4765dc05dee02d54b9f880d56f25df26aef120  # later checkers compress scores above 60
  under: algorithmic/problems
  per_task: "{problem}"
  common: [algorithmic/judge/include]
