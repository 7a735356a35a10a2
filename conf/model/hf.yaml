source: hf
name: ???
pretrained: false # then only its config.json is downloaded
sequence_length: 128
kwargs: {} # for from_pretrained
checkpoint: null
