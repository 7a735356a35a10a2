prepare: eager
own_random_numbers: false
traits:
  search_order: 0
