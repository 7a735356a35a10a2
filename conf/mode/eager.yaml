prepare: eager
own_random_numbers: false
