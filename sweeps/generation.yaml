# How many tokens a second, and do a static cache and torch.compile raise that?
# It needs the extra `hf`. For your own model: model.name=NAME model.pretrained=true
model: hf
model.name: distilbert/distilgpt2
model.sequence_length: 64
task: generate
task.new_tokens: 16
mode: [eager, compile]
task.cache: [dynamic, static]
