# For differences of a per cent or so.
templates: 6
min_sets: 12
max_sets: 60
budget_s: 20
set_ms: 600
turn_ms: 25
warmup_s: 10
