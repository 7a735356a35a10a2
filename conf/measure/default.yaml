templates: 6
max_sets: 24
budget_s: 7
set_ms: 150
turn_ms: 25
warmup_s: 3
