prepare: freeze
torchscript: true
own_random_numbers: false
reload: false
traits:
  search_order: 3
  cannot: [train, generate]
