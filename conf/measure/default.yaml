templates: 3
max_sets: 12
budget_s: 5
set_ms: 300
turn_ms: 25
warmup_s: 3
