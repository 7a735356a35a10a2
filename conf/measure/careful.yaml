# For differences of a per cent or so.
templates: 8
min_sets: 12
max_sets: 128
budget_s: 25
set_ms: 300
turn_ms: 25
warmup_s: 10
