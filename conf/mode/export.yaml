prepare: export
own_random_numbers: false
reload: false
