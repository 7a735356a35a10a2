prepare: trace
torchscript: true
own_random_numbers: false
reload: false
