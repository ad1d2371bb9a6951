domain: competitive programming
language: cpp
statement: |-
  Write a C++17 program for this problem. It reads stdin and writes stdout. The score is from 0 to 100.

  {{ files[0].read_text("utf-8-sig") }}
direction: maximize
timeout: 1800
data:
  key: frontier_cs
  about: a checkout of FrontierCS/Frontier-CS
  patterns: ["{problem}/statement.txt", "{problem}/config.yaml", "{problem}/*.c[cp]*", "{problem}/testdata/*.*"]
  nearby: ["*.h*", judge/include, ../*.h, ../judge/include, ../../*.h, ../../judge/include]  # the checker's headers
tasks:
  frontier_cs_263: {params: {problem: 263}, reference: 100}
  frontier_cs_301: {params: {problem: 301}, reference: 100}
  frontier_cs_302: {params: {problem: 302}, reference: 100}
  frontier_cs_303: {params: {problem: 303}, reference: 100}
  frontier_cs_304: {params: {problem: 304}, reference: 100}
  frontier_cs_305: {params: {problem: 305}, reference: 100}
