prepare: trace
torchscript: true
own_random_numbers: false
reload: false
traits:
  search_order: 1
  cannot: [generate]
