# A first look. One template, so the interval leaves out how times vary with a process's memory layout.
templates: 1
max_sets: 6
budget_s: 1
set_ms: 40
turn_ms: 10
min_rounds: 3
warmup_s: 1
