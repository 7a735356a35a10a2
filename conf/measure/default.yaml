templates: 4
max_sets: 16
budget_s: 4
set_ms: 300
turn_ms: 25
warmup_s: 3
