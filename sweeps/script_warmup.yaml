# Why is jit.script slower?
# This is the asker's model. To load a GPU: batch_size=64
model: squeezenet1_0
mode: [eager, script]
details: true
measure.side_by_side: false # so that every start-up is timed
