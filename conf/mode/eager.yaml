prepare: eager
own_random_numbers: false
traits:
  in_place: true
  search_order: 0
