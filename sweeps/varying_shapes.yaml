# Why are the first 20 calls slow when input sizes vary?
# For a large model, as the asker had, on a GPU: model=densenet121
model: pointwise_mlp
batch_size: 32
shapes: varying
mode: [eager, trace]
mode.reload: true
bailout_depth: [default, 1, 0]
details: true
measure.side_by_side: false # so that every start-up is timed
