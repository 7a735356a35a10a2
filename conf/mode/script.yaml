prepare: script
torchscript: true
own_random_numbers: false
reload: false
traits:
  search_order: 2
  cannot: [generate]
