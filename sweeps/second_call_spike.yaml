# Why is the second call of a traced model so slow?
# For a large model, as the asker had, on a GPU: batch_size=64
model: densenet121
mode: [eager, trace]
mode.reload: true
bailout_depth: [default, 1, 0]
details: true
measure.side_by_side: false # so that every start-up is timed
